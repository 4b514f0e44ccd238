package admin

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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

func (o *operations) GenerateKey(_ context.Context, request *gwv1.GenerateKeyRequest) (*gwv1.GenerateKeyResponse, error) {
	name := request.GetName()
	info, public, err := o.secrets.Generate(name, o.path.SecretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_GENERATED, o.by))
	return &gwv1.GenerateKeyResponse{Secret: info, PublicKey: public}, err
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
