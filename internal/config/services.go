package config

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	servicesFileSetting = "SANDBOX_SERVICES_FILE"
	defaultServicesFile = "/etc/llm-sandbox/services.yaml"
	// urlMark stands for a service's loopback URL in its variables.
	urlMark = "$URL"
)

// Service is an HTTP service that sandboxes may call without seeing its credentials.
type Service struct {
	// URL is the upstream. Its path does not end in a slash.
	URL url.URL
	// Headers are added to each request. They are secret. An empty one is removed from it.
	Headers map[string]string
	Methods []string
	// CA holds the certificates that may sign the upstream's, as PEM. Empty means the host's.
	CA  string
	env map[string]string
}

// Env gives the variables of a sandbox that finds the service at origin. The path stays the
// upstream's own, so that the links in its pages lead where they should.
func (s *Service) Env(origin string) map[string]string {
	env := map[string]string{}
	for name, value := range s.env {
		env[name] = strings.ReplaceAll(value, urlMark, origin+s.URL.EscapedPath())
	}
	return env
}

// ReadServicesFile fills in Services. Like [Settings.ReadTokenFile], it takes root.
func (s *Settings) ReadServicesFile() error {
	if _, err := os.Lstat(s.ServicesFile); errors.Is(err, fs.ErrNotExist) && s.values[servicesFileSetting] == "" {
		return nil
	}
	text, err := readText(s.ServicesFile)
	if err != nil {
		return fmt.Errorf("read the services (%s): %w", servicesFileSetting, err)
	}
	if s.Services, err = parseServices(text, filepath.Dir(s.ServicesFile)); err != nil {
		return fmt.Errorf("read the services in %s: %w", s.ServicesFile, err)
	}
	if s.ServicesExposed() {
		s.warnings = append(s.warnings, fmt.Sprintf("every user can read or write %[1]s: run `chmod 600 %[1]s`, and change its credentials", s.ServicesFile))
	}
	return nil
}

// ServicesExposed reports whether the services file is open to every user.
func (s *Settings) ServicesExposed() bool {
	info, err := os.Stat(s.ServicesFile)
	return err == nil && info.Mode()&0o006 != 0
}

// parseServices quotes nothing of text in its errors, since a slip can put a secret anywhere.
func parseServices(text, dir string) (map[string]*Service, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&document)
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			return nil, fault(&second, "a second document begins: remove the ---")
		}
	}
	if syntax, ok := errors.AsType[*yaml.LoadError](err); ok && syntax.Mark.Line > 0 {
		return nil, fmt.Errorf("line %d: this is not YAML: here and just above, indent with spaces, and put quotes round a value with signs in it", syntax.Mark.Line)
	} else if !errors.Is(err, io.EOF) {
		return nil, errors.New("this is not YAML: save it as UTF-8, with no control characters")
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	services := map[string]*Service{}
	return services, eachMember(document.Content[0], func(name, value *yaml.Node) (err error) {
		if !api.ValidName(name.Value) {
			return fault(name, api.NameRule)
		}
		services[name.Value], err = parseService(name, value, dir)
		return err
	})
}

func parseService(name, fields *yaml.Node, dir string) (*Service, error) {
	s := &Service{Headers: map[string]string{}, Methods: serviceMethods, env: map[string]string{}}
	err := eachMember(fields, func(field, value *yaml.Node) error {
		switch field.Value {
		case "url":
			return withText(value, s.setURL)
		case "headers":
			return eachMember(value, s.readHeader)
		case "env":
			return eachText(value, s.addVariable)
		case "methods":
			return s.setMethods(value)
		case "ca_file":
			return withText(value, func(path string) error { return s.readCA(dir, path) })
		}
		return fault(field, "a service has only url, headers, env, methods and ca_file: check the spelling and the indentation")
	})
	switch {
	case err != nil:
		return nil, err
	case s.URL.Host == "":
		return nil, fault(name, "this service has no url")
	case !slices.ContainsFunc(slices.Collect(maps.Values(s.env)), func(value string) bool { return strings.Contains(value, urlMark) }):
		return nil, fault(name, "no code could find this service: under env, give a variable the value "+urlMark)
	}
	return s, nil
}

// atInPath finds a password with a slash, whose start would pass for the host and whose rest for the path.
// An npm scope's @ follows a slash.
var atInPath = regexp.MustCompile(`//.*/.*[^/]@`)

func (s *Service) setURL(text string) error {
	if atInPath.MatchString(text) {
		return errors.New("url has an @ in its path: write a / in a user or a password as %2F, and an @ in the path as %40")
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || strings.ContainsAny(text, "?# ") {
		return errors.New("url should be like https://host/path, with no query, fragment or space")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return errors.New("the port in url should be from 1 to 65535")
	}
	s.URL = url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimRight(u.Path, "/"), RawPath: strings.TrimRight(u.RawPath, "/")}
	if !PlainPath(u.Path) {
		return errors.New("the path in url should have no dot segment, //, ; or backslash")
	}
	if u.User == nil {
		return nil
	}
	password, _ := u.User.Password()
	return s.addHeader("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
}

func (s *Service) readHeader(name, value *yaml.Node) error {
	// A secret that begins with # would leave nothing.
	if value.Kind == yaml.ScalarNode && value.Value == "" && value.Style == 0 {
		return fault(value, `write the header's value, in quotes if it begins with #, or "" to remove the header`)
	}
	return withText(value, func(text string) error { return s.addHeader(name.Value, text) })
}

func (s *Service) addHeader(name, value string) error {
	if err := CheckHeader(name, value); err != nil {
		return err
	}
	if strings.HasPrefix(value, "$") && variableName.MatchString(value[1:]) || strings.Contains(value, "${") || strings.Contains(value, " $") {
		return errors.New("write the header's value itself: no variable is expanded here")
	}
	for other := range s.Headers {
		if FoldHeader(other) == FoldHeader(name) {
			return errors.New("this service has that header already (a user in url counts as Authorization)")
		}
	}
	s.Headers[name] = value
	return nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (s *Service) addVariable(name, value string) error {
	const maxBytes = 4 << 10
	if !variableName.MatchString(name) || len(name)+len(value) > maxBytes || strings.ContainsRune(value, 0) {
		return fmt.Errorf("a variable should have a name of letters, digits and '_', no NUL, and at most %d bytes", maxBytes)
	}
	s.env[name] = value
	return nil
}

// serviceMethods leaves out CONNECT, which would be a tunnel, and TRACE, which would echo the credentials.
var serviceMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

func (s *Service) setMethods(list *yaml.Node) error {
	s.Methods = nil
	for _, item := range list.Content {
		if method := strings.ToUpper(item.Value); slices.Contains(serviceMethods, method) {
			s.Methods = append(s.Methods, method)
		}
	}
	if list.Kind != yaml.SequenceNode || len(s.Methods) == 0 || len(s.Methods) != len(list.Content) {
		return fault(list, "methods should be a list of some of ["+strings.Join(serviceMethods, ", ")+"]")
	}
	return nil
}

func (s *Service) readCA(dir, path string) (err error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if s.CA, err = readText(path); err != nil || !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CA)) {
		return errors.New("ca_file should name a readable file of PEM certificates")
	}
	return nil
}

func fault(at *yaml.Node, what string) error { return fmt.Errorf("line %d: %s", at.Line, what) }

// eachMember walks a mapping, which may be left empty.
func eachMember(mapping *yaml.Node, f func(name, value *yaml.Node) error) error {
	if mapping.Kind != yaml.MappingNode && mapping.ShortTag() != "!!null" {
		return fault(mapping, "expected lines of `name: value`, with a space after the colon")
	}
	seen := map[string]int{}
	for member := range slices.Chunk(mapping.Content, 2) {
		name, value := member[0], member[1]
		if line, repeated := seen[name.Value]; repeated {
			return fault(name, fmt.Sprintf("this name is in line %d already", line))
		}
		if seen[name.Value] = name.Line; value.Alias != nil {
			value = value.Alias
		}
		if err := f(name, value); err != nil {
			return err
		}
	}
	return nil
}

func eachText(mapping *yaml.Node, f func(name, text string) error) error {
	return eachMember(mapping, func(name, value *yaml.Node) error {
		return withText(value, func(text string) error { return f(name.Value, text) })
	})
}

// withText takes a value as it is written, so that 0123 and "no" stay what they are.
func withText(value *yaml.Node, f func(string) error) error {
	// A password that begins with ! or & would lose its first word.
	if value.Kind != yaml.ScalarNode || value.Style&yaml.TaggedStyle != 0 || value.Anchor != "" {
		return fault(value, "expected text: put quotes round it")
	}
	if err := f(strings.TrimSpace(value.Value)); err != nil {
		return fault(value, err.Error())
	}
	return nil
}
