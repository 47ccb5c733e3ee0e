package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// printingCommand completes cmd as one that prints its action's table, or its reply as JSON.
// An action that fails may still give a reply.
func printingCommand(cmd *cobra.Command, action func(ctx context.Context, args []string, out *table) (reply any, err error)) *cobra.Command {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var out table
		reply, err := action(cmd.Context(), args, &out)
		if *asJSON && reply != nil {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), reply))
		}
		return errors.Join(err, out.print(cmd.OutOrStdout()))
	}
	return cmd
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printJSON(w io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", escape.JSON(text))
	}
	return err
}

// table is output for people. Its cells are escaped.
type table struct{ text bytes.Buffer }

func (t *table) row(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = escape.Text(fmt.Sprint(cell))
	}
	t.text.WriteString(strings.Join(row, "\t") + "\n")
}

func (t *table) print(w io.Writer) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := t.text.WriteTo(columns)
	return cmp.Or(err, columns.Flush())
}

func megabytes(size int64) string { return fmt.Sprintf("%.0f MB", float64(size)/(1<<20)) }

// span keeps the two largest units of a duration.
func span(d time.Duration) string {
	switch seconds := int(max(d, 0).Seconds()); {
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 3600:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	case seconds < 86400:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", seconds/86400, seconds/3600%24)
	}
}

// showProgress keeps stderr told of long work until stop is called: on a
// terminal in one line that is then erased, and else in a line now and then.
func showProgress(describe func() string) (stop func()) {
	interval, start, end := 5*time.Second, "", "\n"
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err == nil && width > 20 {
		interval, start, end = 200*time.Millisecond, "\r\x1b[K", ""
	} else {
		width = 1000
	}
	began, done := time.Now(), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-done:
				fmt.Fprint(os.Stderr, start)
				return
			case <-time.After(interval):
				fmt.Fprintf(os.Stderr, "%s%.*s (%s)%s", start, width-12, escape.Text(describe()), span(time.Since(began)), end)
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}
