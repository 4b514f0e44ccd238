package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"gw/channels/textfile"
	"gw/gateway/client"
	"gw/gateway/config"
	gwv1 "gw/proto/gw/v1"
)

func init() { register(newSecretsCommand) }

const (
	// maxSecretInput is above the store's own limit, which gives the better error.
	maxSecretInput = 2 << 20
	// maxTerminalLine is where Linux cuts a typed or pasted line, without a sign.
	maxTerminalLine = 4095
)

type secretJSON struct {
	Name      string     `json:"name"`
	Version   uint64     `json:"version"`
	UpdatedAt *time.Time `json:"updated_at"`
	Source    string     `json:"source"`
	PublicKey string     `json:"public_key,omitempty"`
}

func newSecretJSON(info *gwv1.SecretInfo, publicKey string) secretJSON {
	return secretJSON{info.GetName(), info.GetVersion(), jsonTime(info.GetUpdatedAt()), info.GetSource(), publicKey}
}

func newSecretsCommand(a *app) *cobra.Command {
	return group("secrets", "Store the credentials that services use; nothing reads them back", "  gw secrets set github-token < token.txt",
		a.withJSON(&cobra.Command{
			Use:     "set NAME",
			Short:   "Store or rotate a secret, from stdin or a hidden prompt",
			Example: "  gw secrets set github-token\n  gw secrets set build-key < ~/.ssh/id_ed25519",
			Args: func(_ *cobra.Command, args []string) error {
				if len(args) != 1 {
					return errors.New("give only the secret's name; its value comes on stdin, where other processes cannot see it")
				}
				return nil
			},
			RunE: a.setSecret,
		}),
		a.withJSON(&cobra.Command{
			Use:     "keygen NAME",
			Short:   "Make an SSH key that never leaves the gateway, and print its public half",
			Example: "  gw secrets keygen build-key | ssh build.internal 'cat >> .ssh/authorized_keys'",
			Args:    cobra.ExactArgs(1),
			RunE: a.adminOrOffline(func(ctx context.Context, gw *client.Client, args []string) error {
				made, err := gw.Admin.GenerateKey(ctx, &gwv1.GenerateKeyRequest{Name: args[0]})
				if err != nil {
					return err
				}
				publicKey := strings.TrimSpace(made.GetPublicKey())
				return a.print(newSecretJSON(made.GetSecret(), publicKey), publicKey)
			}),
		}),
		a.withJSON(&cobra.Command{
			Use:     "list",
			Short:   "Name the secrets",
			Example: "  gw secrets list",
			Args:    cobra.NoArgs,
			RunE:    a.adminOrOffline(a.listSecrets),
		}),
		&cobra.Command{
			Use:     "remove NAME",
			Short:   "Delete a secret",
			Example: "  gw secrets remove github-token",
			Args:    cobra.ExactArgs(1),
			RunE: a.adminOrOffline(func(ctx context.Context, gw *client.Client, args []string) error {
				if _, err := gw.Admin.RemoveSecret(ctx, &gwv1.RemoveSecretRequest{Name: args[0]}); err != nil {
					return err
				}
				fmt.Printf("Removed %s.\n", safe(args[0]))
				return nil
			}),
		})
}

func (a *app) setSecret(command *cobra.Command, args []string) error {
	value, err := readSecret(args[0])
	if err != nil {
		return err
	}
	return a.adminOrOffline(func(ctx context.Context, gw *client.Client, _ []string) error {
		stored, err := gw.Admin.SetSecret(ctx, &gwv1.SetSecretRequest{Name: args[0], Value: value})
		if err != nil {
			return err
		}
		info, services := stored.GetSecret(), a.readableConfig().Services()
		// A mistyped name would leave the old value in use, just when it is meant to be rotated out.
		if len(services) > 0 && !slices.ContainsFunc(services, func(service config.Service) bool { return slices.Contains(service.Secrets, args[0]) }) {
			tell("no service uses the secret %s; `gw services list` shows the names in use", info.GetName())
		}
		return a.print(newSecretJSON(info, ""), fmt.Sprintf("Stored %s, version %d.", info.GetName(), info.GetVersion()))
	})(command, args)
}

func (a *app) listSecrets(ctx context.Context, gw *client.Client, _ []string) error {
	list, err := gw.Admin.ListSecrets(ctx, &gwv1.ListSecretsRequest{})
	if err != nil {
		return err
	}
	out := a.newList("NAME", "VERSION", "UPDATED", "SOURCE")
	for _, info := range list.GetSecrets() {
		version := strconv.FormatUint(info.GetVersion(), 10)
		if err := out.add(newSecretJSON(info, ""), info.GetName(), version, tableTime(info.GetUpdatedAt()), info.GetSource()); err != nil {
			return err
		}
	}
	return out.flush()
}

// readSecret reads a value from stdin, at a terminal without echo.
func readSecret(name string) ([]byte, error) {
	if !isTerminal(os.Stdin) {
		return io.ReadAll(io.LimitReader(os.Stdin, maxSecretInput))
	}
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	// Ctrl-C would otherwise leave the terminal without echo.
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	defer context.AfterFunc(interrupted, func() {
		_ = term.Restore(fd, before)
		os.Exit(exitFailed)
	})()
	fmt.Fprintf(os.Stderr, "Value of %s (hidden): ", safe(name))
	defer fmt.Fprintln(os.Stderr)
	value, err := term.ReadPassword(fd)
	if len(value) >= maxTerminalLine {
		return nil, fmt.Errorf("a terminal cuts a line at %d bytes, so that value may not be whole; give it on stdin, from a file or a pipe", maxTerminalLine)
	}
	// The rest of a pasted key must not go to the shell.
	for line := value; err == nil && bytes.HasPrefix(textfile.Trim(value), []byte("-----BEGIN")) && !bytes.Contains(line, []byte("-----END")); {
		line, err = term.ReadPassword(fd)
		value = append(append(value, '\n'), line...)
	}
	return value, err
}
