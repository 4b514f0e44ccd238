package httpchannel

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// otherTypes are the values of token_type that do not mean a bearer token. Providers have many names of
// their own for one that does, such as BearerToken, JWT and bot.
var otherTypes = []string{"dpop", "mac", "pop", "n_a"}

// oauthClient obtains tokens by the client credentials grant, or by the refresh token grant.
type oauthClient struct {
	config  *Config
	options Options
	// grant serves for both, since the library's own refresh cannot send scopes.
	grant clientcredentials.Config
}

func newOAuthClient(config *Config, options Options) *oauthClient {
	id, secret := string(config.ClientID), options.text(config.Secret)
	o := &oauthClient{config, options, clientcredentials.Config{
		ClientID: id, ClientSecret: secret, TokenURL: config.TokenURL, Scopes: config.Scopes, EndpointParams: url.Values{},
	}}
	if secret == "" {
		o.grant.AuthStyle = oauth2.AuthStyleInParams
	} else {
		options.Redactor.Add(basicCredential(url.QueryEscape(id), url.QueryEscape(secret)).values()...)
	}
	for name, value := range config.TokenParams {
		o.grant.EndpointParams.Set(name, value)
	}
	return o
}

func (o *oauthClient) fetch(ctx context.Context, client *http.Client) (*oauth2.Token, error) {
	token, err := o.exchange(context.WithValue(ctx, oauth2.HTTPClient, client))
	if err != nil {
		return nil, err
	}
	// RFC 6749, section 7.1. It is checked last, so that a rotated refresh token is stored all the same.
	if slices.Contains(otherTypes, strings.ToLower(token.TokenType)) {
		return nil, fmt.Errorf("the provider's token is of the type %q, and gw sends only bearer tokens; have the provider issue those to this client", token.TokenType)
	}
	return token, nil
}

func (o *oauthClient) exchange(ctx context.Context) (token *oauth2.Token, err error) {
	if o.config.RefreshTokenSecret == "" {
		token, err = o.request(ctx)
		return token, o.explain(err)
	}
	err = o.options.Renew(ctx, o.config.RefreshTokenSecret, func(refresh []byte) ([]byte, error) {
		o.grant.EndpointParams.Set("grant_type", "refresh_token")
		o.grant.EndpointParams.Set("refresh_token", string(refresh))
		token, err = o.request(ctx)
		if err != nil {
			return nil, o.explain(err)
		}
		return []byte(token.RefreshToken), nil
	})
	return token, err
}

// request asks for a token. Providers take a client's secret either in a header or in the form, so until
// one way has worked it tries both. The library would do that too, but after any failure, and so repeat
// a request that may have spent the refresh token, or that the provider had asked it to hold back.
func (o *oauthClient) request(ctx context.Context) (token *oauth2.Token, err error) {
	if o.grant.AuthStyle != oauth2.AuthStyleAutoDetect {
		return o.grant.Token(ctx)
	}
	for _, style := range []oauth2.AuthStyle{oauth2.AuthStyleInHeader, oauth2.AuthStyleInParams} {
		o.grant.AuthStyle = style
		token, err = o.grant.Token(ctx)
		if err == nil {
			return token, nil
		}
		refused, ok := errors.AsType[*oauth2.RetrieveError](err)
		if !ok || refused.Response.StatusCode > http.StatusInternalServerError || providerWait(refused.Response) > 0 {
			break
		}
	}
	o.grant.AuthStyle = oauth2.AuthStyleAutoDetect
	return nil, err
}

// explain leaves the reply's body out: it can hold a token that the redactor has never seen.
func (o *oauthClient) explain(err error) error {
	if err == nil {
		return nil
	}
	refused, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return errors.New("token_url: " + describe(err))
	}
	fix := "check token_url, client_id and the secret"
	if refused.ErrorCode == "invalid_scope" {
		fix = "check scopes, which can name only what was granted"
	}
	if refused.ErrorCode == "invalid_grant" && o.config.RefreshTokenSecret != "" {
		fix = fmt.Sprintf("the refresh token has expired or was revoked; sign in again and run `gw secrets set %s`", o.config.RefreshTokenSecret)
	}
	// A refusal may have been followed by a second way of logging in, and only that one's is reported.
	if refused.ErrorCode == "invalid_client" && o.config.RefreshTokenSecret != "" {
		fix += ", and whether the refresh token has expired"
	}
	answer := strconv.Itoa(refused.Response.StatusCode)
	if refused.ErrorCode != "" {
		answer += fmt.Sprintf(" %.64q", o.options.Redactor.String(refused.ErrorCode))
	}
	return tokenRefusal{fmt.Errorf("the provider answered %s; %s", answer, fix), providerWait(refused.Response)}
}
