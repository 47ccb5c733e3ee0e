package mcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

// pythonContext names the Python that keeps the model's variables.
const pythonContext = "mcp"

func (s *server) addTools(to *sdk.Server) {
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true}
	limits := fmt.Sprintf(" It may take %d s. Output is as a terminal would show it, and over %d bytes loses its middle.", s.TimeoutSeconds, s.MaxOutputBytes)
	sdk.AddTool(to, &sdk.Tool{
		Name: "python",
		Description: "Run Python as a Jupyter cell: top-level await, %magics and !commands work. Variables and imports last between calls. " +
			"The last expression is shown, and matplotlib figures come back as images. " +
			"The default image has numpy, pandas, scipy, scikit-learn, statsmodels, matplotlib, seaborn, plotly and duckdb, " +
			"reads Excel, Parquet, PDF and Word files, and has a CJK font." + limits,
	}, handler(s, s.python))
	sdk.AddTool(to, &sdk.Tool{
		Name:        "bash",
		Description: "Run a bash command. Each call is a new shell in " + api.Workspace + "." + limits,
	}, handler(s, s.bash))
	sdk.AddTool(to, &sdk.Tool{
		Name: "read_file", Annotations: readOnly,
		Description: fmt.Sprintf("Read up to %d bytes of a text file, or look at a PNG, JPEG, GIF or WebP image. A large image is scaled down.", s.MaxOutputBytes),
	}, handler(s, s.readFile))
	sdk.AddTool(to, &sdk.Tool{
		Name:        "write_file",
		Description: "Create or replace a text file. Missing folders are made.",
	}, handler(s, s.writeFile))
	sdk.AddTool(to, &sdk.Tool{
		Name: "list_files", Annotations: readOnly,
		Description: "List a folder, with the size of each file in bytes.",
	}, handler(s, s.listFiles))
}

// keepEnds leaves the daemon's cap as it is, since figures and redraws count against it too. The reply cuts text further.
var keepEnds = api.CallOptions{Truncate: api.TruncateMiddle}

type pythonInput struct {
	Code string `json:"code" jsonschema:"the Python source"`
}

func (s *server) python(ctx context.Context, session *client.Session, in pythonInput, out *reply) error {
	req := api.RunRequest{Code: in.Code, Context: pythonContext, TimeoutSeconds: s.TimeoutSeconds, CallOptions: keepEnds}
	result, err := session.Run(ctx, req)
	if err == nil {
		out.result(ctx, result)
	}
	return err
}

type bashInput struct {
	Command string `json:"command" jsonschema:"the command line, or a script"`
}

func (s *server) bash(ctx context.Context, session *client.Session, in bashInput, out *reply) error {
	// By name, since the daemon's own shell may be a plain sh.
	req := api.ExecRequest{Argv: []string{"bash", "-c", in.Command}, TimeoutSeconds: s.TimeoutSeconds, CallOptions: keepEnds}
	result, err := session.Exec(ctx, req)
	if err == nil {
		out.result(ctx, result)
	}
	return err
}

type readInput struct {
	Path   string `json:"path" jsonschema:"the file"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to start at"`
}

func (s *server) readFile(ctx context.Context, session *client.Session, in readInput, out *reply) error {
	// One byte more tells whether the file goes on.
	data, err := readRange(ctx, session, in.Path, in.Offset, s.MaxOutputBytes+1)
	if err != nil {
		return err
	}
	if in.Offset == 0 && imageType(data) != "" {
		return readImage(ctx, session, in.Path, out)
	}
	end := min(len(data), int(s.MaxOutputBytes))
	for least := end - utf8.UTFMax + 1; end < len(data) && end > least && !utf8.RuneStart(data[end]); {
		end--
	}
	switch {
	case bytes.IndexByte(data[:end], 0) >= 0:
		return fmt.Errorf("%q is neither text nor an image: use python or bash on it", in.Path)
	case end == 0:
		out.text("There is nothing at offset %d.", in.Offset)
	default:
		out.text("%s", bytes.ToValidUTF8(data[:end], []byte("\ufffd")))
	}
	if end < len(data) {
		out.text("The file goes on: read it with offset %d.", in.Offset+int64(end))
	}
	return nil
}

func readImage(ctx context.Context, session *client.Session, path string, out *reply) error {
	data, err := readRange(ctx, session, path, 0, maxSourceBytes+1)
	if err == nil {
		err = out.image(ctx, data, maxImageBytes)
	}
	if err != nil {
		return fmt.Errorf("show the image %q: %w", path, err)
	}
	return nil
}

func readRange(ctx context.Context, session *client.Session, path string, offset, length int64) ([]byte, error) {
	body, err := session.DownloadRange(ctx, path, offset, length)
	if api.CodeOf(err) == api.CodeRangeNotSatisfiable {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, length))
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"the file"`
	Content string `json:"content" jsonschema:"all of its text"`
}

func (*server) writeFile(ctx context.Context, session *client.Session, in writeInput, out *reply) error {
	err := session.Upload(ctx, in.Path, strings.NewReader(in.Content))
	if err == nil {
		out.text("Wrote %d bytes.", len(in.Content))
	}
	return err
}

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"the folder; the workspace if left out"`
}

func (*server) listFiles(ctx context.Context, session *client.Session, in listInput, out *reply) error {
	listing, err := session.ListFiles(ctx, in.Path)
	if err != nil {
		return err
	}
	var lines strings.Builder
	fmt.Fprintf(&lines, "Entries: %d\n", len(listing.Entries))
	for _, entry := range listing.Entries {
		// A name is quoted if it could pass for more lines or columns, or for a quoted name.
		if quoted := strconv.QuoteToGraphic(entry.Name); quoted != `"`+entry.Name+`"` {
			entry.Name = quoted
		}
		if entry.IsDir {
			fmt.Fprintf(&lines, "%s/\n", entry.Name)
		} else {
			fmt.Fprintf(&lines, "%s\t%d\n", entry.Name, entry.Size)
		}
	}
	if listing.Truncated {
		lines.WriteString("The folder holds more.\n")
	}
	out.cut("", lines.String())
	return nil
}
