package httpchannel

import (
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"

	"gw/channels/redact"
)

// gitHubApp obtains installation tokens with an app's private key.
type gitHubApp struct {
	id, tokenURL string
	key          *rsa.PrivateKey
	redactor     *redact.Redactor
}

func newGitHubApp(config *Config, options Options) (*gitHubApp, error) {
	key, err := parseAppKey(config.Secret, options.Secrets[config.Secret])
	if err != nil {
		return nil, err
	}
	api := config.base.Scheme + "://" + config.base.Host
	switch host := config.base.Host; {
	case host == "github.com" || strings.HasSuffix(host, ".github.com"):
		api = "https://api.github.com"
	case strings.HasPrefix(config.base.Path+"/", "/api/"): // GitHub Enterprise Server
		api += "/api/v3"
	}
	tokenURL := cmp.Or(config.TokenURL, api+"/app/installations/"+string(config.InstallationID)+"/access_tokens")
	return &gitHubApp{id: string(config.AppID), tokenURL: tokenURL, key: key, redactor: options.Redactor}, nil
}

func (g *gitHubApp) fetch(ctx context.Context, client *http.Client) (*oauth2.Token, error) {
	// GitHub accepts ten minutes at most; a minute at each end allows for its clock.
	now := time.Now()
	claims := jwt.RegisteredClaims{Issuer: g.id, IssuedAt: jwt.NewNumericDate(now.Add(-time.Minute)), ExpiresAt: jwt.NewNumericDate(now.Add(9 * time.Minute))}
	assertion, err := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(g.key)
	if err != nil {
		return nil, err
	}
	proof := bearerCredential(assertion)
	g.redactor.AddUntil(claims.ExpiresAt.Time, proof.values()...)

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.tokenURL, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Accept": {"application/vnd.github+json"}, "User-Agent": ownUserAgent}
	proof.addTo(request)
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.New(request.URL.Host + ": " + describe(err))
	}
	defer response.Body.Close()
	var reply struct {
		Token     string    `json:"token"`
		ExpiresAt time.Time `json:"expires_at"`
		Message   string    `json:"message"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 8<<20)).Decode(&reply)
	if err != nil || response.StatusCode != http.StatusCreated {
		return nil, tokenRefusal{
			fmt.Errorf("GitHub answered %d %.200q; check app_id, installation_id and the key", response.StatusCode, g.redactor.String(reply.Message)),
			providerWait(response),
		}
	}
	return &oauth2.Token{AccessToken: reply.Token, Expiry: reply.ExpiresAt}, nil
}
