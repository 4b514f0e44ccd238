package gateway

import (
	"context"
	"slices"

	"gw/gateway/internal/secrets"
	gwv1 "gw/proto/gw/v1"
)

func (s *adminServer) SetSecret(ctx context.Context, request *gwv1.SetSecretRequest) (*gwv1.SetSecretResponse, error) {
	name := request.GetName()
	info, err := s.g.secrets.Set(name, request.GetValue(), s.g.secretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_SET, callerOf(ctx)))
	if err != nil {
		return nil, err
	}
	s.g.disconnectUsersOf(name)
	return &gwv1.SetSecretResponse{Secret: info}, nil
}

func (s *adminServer) GenerateKey(ctx context.Context, request *gwv1.GenerateKeyRequest) (*gwv1.GenerateKeyResponse, error) {
	name := request.GetName()
	info, public, err := s.g.secrets.Generate(name, s.g.secretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_GENERATED, callerOf(ctx)))
	return &gwv1.GenerateKeyResponse{Secret: info, PublicKey: public}, err
}

func (s *adminServer) ListSecrets(context.Context, *gwv1.ListSecretsRequest) (*gwv1.ListSecretsResponse, error) {
	return &gwv1.ListSecretsResponse{Secrets: s.g.secrets.List()}, nil
}

func (s *adminServer) RemoveSecret(ctx context.Context, request *gwv1.RemoveSecretRequest) (*gwv1.RemoveSecretResponse, error) {
	name := request.GetName()
	if err := s.g.secrets.Remove(name, s.g.secretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_REMOVED, callerOf(ctx))); err != nil {
		return nil, err
	}
	s.g.disconnectUsersOf(name)
	return &gwv1.RemoveSecretResponse{}, nil
}

func (g *Gateway) secretRecorder(name string, change gwv1.SecretChange, by *gwv1.Caller) secrets.Recorder {
	return func(version uint64) error {
		changed := &gwv1.SecretChanged{Name: name, Version: version, Change: change, By: by}
		return g.record(&gwv1.Record{Event: &gwv1.Record_SecretChanged{SecretChanged: changed}})
	}
}

func (g *Gateway) disconnectUsersOf(secret string) {
	for _, service := range g.setup.Load().services {
		if slices.Contains(service.secretNames, secret) {
			service.disconnect()
		}
	}
}
