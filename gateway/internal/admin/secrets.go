package admin

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"gw/channels/keyfile"
	gwv1 "gw/proto/gw/v1"
)

func (o *operations) SetSecret(_ context.Context, request *gwv1.SetSecretRequest) (*gwv1.SetSecretResponse, error) {
	name := request.GetName()
	info, err := o.secrets.Set(name, request.GetValue(), o.path.SecretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_SET, o.by), o.checkSecret)
	if err != nil {
		return nil, err
	}
	o.path.Disconnect(name)
	return &gwv1.SetSecretResponse{Secret: info}, nil
}

func (o *operations) GenerateKey(ctx context.Context, request *gwv1.GenerateKeyRequest) (*gwv1.GenerateKeyResponse, error) {
	private, public, err := keyfile.Generate()
	if err != nil {
		return nil, err
	}
	isNew := func(name string, _ []byte) error {
		if _, err := o.secrets.Get(ctx, name); err == nil {
			return fmt.Errorf("the secret %q exists already; choose another name, or first run: gw secrets remove %[1]s", name)
		}
		return nil
	}
	name := request.GetName()
	info, err := o.secrets.Set(name, private, o.path.SecretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_GENERATED, o.by), isNew, o.checkGenerated)
	return &gwv1.GenerateKeyResponse{Secret: info, PublicKey: public + " gw:" + name}, err
}

func (o *operations) ListSecrets(context.Context, *gwv1.ListSecretsRequest) (*gwv1.ListSecretsResponse, error) {
	return &gwv1.ListSecretsResponse{Secrets: o.secrets.List()}, nil
}

func (o *operations) RemoveSecret(_ context.Context, request *gwv1.RemoveSecretRequest) (*gwv1.RemoveSecretResponse, error) {
	name := request.GetName()
	if err := o.secrets.Remove(name, o.path.SecretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_REMOVED, o.by)); err != nil {
		return nil, err
	}
	o.path.Disconnect(name)
	return &gwv1.RemoveSecretResponse{}, nil
}

// checkSecret has each service that uses the secret say whether it could.
func (a *Admin) checkSecret(name string, value []byte) error {
	for user, service := range a.daemon.Config().Tables {
		if err := service.CheckSecret(name, value); err != nil {
			return status.Errorf(codes.InvalidArgument, "service %s: %v", user, err)
		}
	}
	return nil
}

// checkGenerated is checkSecret for a new key, to which the services' advice on converting files does not apply.
func (a *Admin) checkGenerated(name string, key []byte) error {
	if a.checkSecret(name, key) != nil {
		return status.Errorf(codes.InvalidArgument, "a service that names the secret %q cannot use an SSH key; choose another name, or run: gw secrets set %[1]s", name)
	}
	return nil
}
