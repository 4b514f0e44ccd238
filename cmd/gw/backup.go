package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"gw/audit"
	"gw/channels/textfile"
	"gw/cmd/gw/internal/backup"
)

func init() { register(newBackupCommand, newRestoreCommand) }

func newBackupCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the whole home to one encrypted file, while serving or stopped",
		Long: "Write the whole home to one encrypted file, while serving or stopped. It holds every key and secret, so only\n" +
			"the gateway's own user can make one. The passphrase comes from a hidden prompt, or from stdin.",
		Example: "  gw backup gw.age\n  gw backup --recipient \"$(age-keygen -y key.txt)\" gw.age",
		Args:    cobra.ExactArgs(1),
	}
	keys := command.Flags().StringArrayP("recipient", "r", nil, "encrypt to this age public `KEY` instead of a passphrase (repeatable)")
	command.RunE = func(command *cobra.Command, args []string) error {
		recipients, err := backupRecipients(*keys)
		if err != nil {
			return err
		}
		if err := writeNewFile(command.Context(), args[0], func(ctx context.Context, to io.Writer) error { return a.backUp(ctx, to, recipients) }); err != nil {
			return err
		}
		fmt.Printf("Wrote %s.\n", safe(args[0]))
		return nil
	}
	return command
}

func (a *app) backUp(ctx context.Context, to io.Writer, recipients []age.Recipient) error {
	dir, err := a.home()
	if err != nil {
		return err
	}
	// This comes before the snapshot, so that the ended runs are not newer than it.
	release, err := audit.HoldEndedRuns(string(dir))
	if err == nil {
		defer release()
	} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	log, err := a.homeLog().Locate(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	if _, err := os.Stat(log.Home.Path(audit.PrivateKeyFile)); err != nil {
		return fmt.Errorf("a backup holds every key, and this user cannot read them (%w); run it as the gateway's user", err)
	}
	files, err := log.Open()
	if err != nil {
		return err
	}
	defer files.Close()
	if err := backup.Write(ctx, to, log.Home, log.Paths, recipients...); err != nil {
		return err
	}
	return files.Unchanged()
}

func newRestoreCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "restore FILE",
		Short:   "Make a home from a backup, and end every run that was active in it",
		Example: "  gw restore gw.age\n  gw restore --identity key.txt --home /srv/gw gw.age",
		Args:    cobra.ExactArgs(1),
	}
	keyFile := command.Flags().StringP("identity", "i", "", "decrypt with the age private key in this `FILE` instead of a passphrase")
	command.RunE = func(command *cobra.Command, args []string) error {
		dir, err := a.home()
		if err != nil {
			return err
		}
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if err := backup.Vacant(dir); err != nil {
			return err
		}
		identities, err := backupIdentities(*keyFile)
		if err != nil {
			return err
		}
		ctx, stop := untilInterrupted(command.Context())
		defer stop()
		ended, err := backup.Restore(ctx, file, dir, identities...)
		if err == nil {
			fmt.Printf("Restored %s, and ended %s. Next: gw check, then start the gateway.\n", safe(string(dir)), plural(len(ended), "active run"))
		}
		return err
	}
	return command
}

func backupRecipients(keys []string) ([]age.Recipient, error) {
	if len(keys) > 0 {
		//nolint:staticcheck // Its successor refuses the X25519 keys that most people have.
		recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(keys, "\n")))
		if err != nil {
			// The cause may quote a private key that was given by mistake.
			return nil, usageError("--recipient takes an age public key, which begins with age1; `age-keygen -y FILE` prints it")
		}
		return recipients, nil
	}
	passphrase, err := readPassphrase("the passphrase")
	if err != nil {
		return nil, err
	}
	if isTerminal(os.Stdin) {
		if again, err := readPassphrase("the passphrase, again"); err != nil || again != passphrase {
			return nil, errors.New("the two passphrases differ; nothing was written")
		}
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	return []age.Recipient{recipient}, err
}

func backupIdentities(keyFile string) ([]age.Identity, error) {
	if keyFile == "" {
		passphrase, err := readPassphrase("the passphrase")
		if err != nil {
			return nil, err
		}
		identity, err := age.NewScryptIdentity(passphrase)
		return []age.Identity{identity}, err
	}
	text, err := textfile.Read(keyFile)
	if err != nil {
		return nil, err
	}
	identities, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s holds no age private key; give the file that age-keygen wrote", keyFile)
	}
	return identities, nil
}

func readPassphrase(name string) (string, error) {
	typed, err := readSecret(name)
	// Without what an editor adds, a passphrase from a file can also be typed.
	passphrase := strings.TrimRight(string(textfile.Decode(typed)), "\r\n")
	if err == nil && passphrase == "" {
		err = errors.New("the passphrase is empty; type one, or give it on stdin")
	}
	return passphrase, err
}
