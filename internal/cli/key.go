//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// maxGrace bounds how long a replaced secret may go on working.
const maxGrace = 30 * 24 * time.Hour

func keyCommand() *cobra.Command {
	return parentCommand(&cobra.Command{
		Use:   "key",
		Short: "Create, list, change and remove the teams' keys",
		Long:  "Create, list, change and remove the teams' keys. These commands edit the keys file, which takes root. A running daemon follows it at once.",
	}, keyCreateCommand(), keyListCommand(), keyUpdateCommand(), keyRotateCommand(), keyRemoveCommand())
}

// namedKeyCommand completes cmd as one whose argument is a key's name.
func namedKeyCommand(cmd *cobra.Command, action func(ctx context.Context, name string) error) *cobra.Command {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = completeKeys
	}
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return action(cmd.Context(), args[0]) }
	return cmd
}

func keyCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "create NAME",
		Short:             "Make a key, and print its secret",
		Long:              "Make a key, and print its secret. Only a hash is stored, so the secret cannot be shown again.",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	limits := keyLimitFlags(cmd)
	return namedKeyCommand(cmd, func(ctx context.Context, name string) error {
		key, secret := tenant.NewKey(name)
		if err := limits.apply(&key); err != nil {
			return err
		}
		var first bool
		err := editKeys(ctx, func(keys []tenant.Key) ([]tenant.Key, error) {
			if _, err := findKey(keys, name); err == nil {
				return nil, fmt.Errorf("there is a key named %s already: `llm-sandbox key update` changes it, and `key rotate` gives it a new secret", name)
			}
			first = len(keys) == 0
			return append(keys, key), nil
		})
		if err != nil {
			return err
		}
		if first && !hasToken() {
			defer cmd.PrintErrln("This is the first key, and no LLM_SANDBOX_TOKEN is set: callers without credentials are now refused.")
		}
		return printSecret(cmd, name, secret)
	})
}

func hasToken() bool {
	settings, err := loadSettings()
	return err == nil && settings.ReadTokenFile() == nil && settings.Token != ""
}

func keyUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a key's quotas and rights",
		Long:  "Change the quotas and rights that the flags name. The others, and the secret, stay as they are.",
	}
	limits := keyLimitFlags(cmd)
	return namedKeyCommand(cmd, func(ctx context.Context, name string) error {
		if cmd.Flags().NFlag() == 0 {
			return errors.New("name what to change, such as --max-sessions 10: see --help")
		}
		return editKey(ctx, name, limits.apply)
	})
}

func keyRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give a key a new secret, and print it",
		Long:  "Give a key a new secret, and print it. The key keeps its sessions, snapshots, quotas and rights.",
	}
	grace := cmd.Flags().Duration("grace", 0, "how long the old secret goes on working, such as 1h (default: it stops at once)")
	return namedKeyCommand(cmd, func(ctx context.Context, name string) error {
		if *grace < 0 || *grace > maxGrace {
			return fmt.Errorf("--grace should be from 0 to %.0fh", maxGrace.Hours())
		}
		var secret string
		err := editKey(ctx, name, func(key *tenant.Key) error {
			secret = key.Rotate(*grace)
			return nil
		})
		if err != nil {
			return err
		}
		if *grace > 0 {
			defer cmd.PrintErrf("The old secret works for %s more.\n", span(*grace))
		} else {
			defer cmd.PrintErrln("The old secret no longer works.")
		}
		return printSecret(cmd, name, secret)
	})
}

func printSecret(cmd *cobra.Command, name, secret string) error {
	signal.Ignore(syscall.SIGPIPE) // A closed pipe would end the program without a word.
	if _, err := fmt.Fprintln(cmd.OutOrStdout(), secret); err != nil {
		return fmt.Errorf("key %s is stored, but its secret could not be printed (%w): `llm-sandbox key rotate %[1]s` gives it another", name, err)
	}
	cmd.PrintErrf("Key %s is in %s. Its secret cannot be shown again.\n", name, keysPath())
	return nil
}

func keyRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm NAME",
		Short: "Remove a key",
		Long:  "Remove a key. Its secret stops working at once. Its sessions and snapshots stay until their timeout, and a new key of the same name does not get them.",
	}
	return namedKeyCommand(cmd, func(ctx context.Context, name string) error {
		var id string
		err := editKeys(ctx, func(keys []tenant.Key) ([]tenant.Key, error) {
			i, err := findKey(keys, name)
			if err != nil {
				return nil, err
			}
			id = keys[i].ID
			return slices.Delete(keys, i, i+1), nil
		})
		if err == nil {
			cmd.PrintErrf("Removed key %s from %s. Its sessions and snapshots stay until their timeout. To end them now:\n"+
				"  llm-sandbox ps -q --key %s | xargs -r llm-sandbox rm\n"+
				"  llm-sandbox snapshot rm --admin ID   # for each that `llm-sandbox snapshot ls` shows under %[3]s\n", name, keysPath(), id)
		}
		return err
	})
}

func findKey(keys []tenant.Key, name string) (int, error) {
	switch i := slices.IndexFunc(keys, func(key tenant.Key) bool { return key.Name == name }); {
	case i >= 0:
		return i, nil
	case strings.HasPrefix(name, tenant.SecretPrefix):
		return 0, errors.New("that is a secret: give the key's name, which `llm-sandbox key ls` shows")
	default:
		return 0, fmt.Errorf("there is no key named %.70q: `llm-sandbox key ls` lists them", name)
	}
}

func editKey(ctx context.Context, name string, change func(*tenant.Key) error) error {
	return editKeys(ctx, func(keys []tenant.Key) ([]tenant.Key, error) {
		i, err := findKey(keys, name)
		if err != nil {
			return nil, err
		}
		return keys, change(&keys[i])
	})
}

func editKeys(ctx context.Context, change func([]tenant.Key) ([]tenant.Key, error)) error {
	return withKeysFile(func(path string) error { return tenant.Edit(ctx, path, change) })
}

// readKeys gives none if there is no file, and an error for a link that leads nowhere.
func readKeys() (keys []tenant.Key, err error) {
	err = withKeysFile(func(path string) (err error) {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		keys, err = tenant.ReadFile(path)
		return err
	})
	return keys, err
}

func withKeysFile(use func(path string) error) error {
	settings, err := config.LoadPlaces(os.Environ(), config.Files()...)
	if err == nil {
		err = use(settings.KeysFile)
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return fmt.Errorf("%w: the keys take root, so run this with sudo", err)
	}
	return err
}

// keysPath is for messages. It lets an operator see that this is not the file that the daemon follows.
func keysPath() (path string) {
	_ = withKeysFile(func(found string) error { path = found; return nil }) // It has just been edited.
	return escape.Text(path)
}

func completeKeys(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	keys, _ := readKeys() // Without them there is nothing to offer.
	for _, key := range keys {
		names = append(names, key.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
