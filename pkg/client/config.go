package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// ConfigEnv is the environment variable that names a configuration file.
const ConfigEnv = "TOWLINE_CONFIG"

// ErrNoConfig is the error of LoadConfig when there is no file to read.
var ErrNoConfig = errors.New("there is no configuration")

// Config says how to reach a hub, and as whom. It is the content of a configuration file, such as
// the admin.yaml that a hub writes.
type Config struct {
	// Hub is the HOST:PORT of the hub's gRPC port, or wss://HOST[:PORT] for its HTTPS port.
	Hub string `json:"hub"`
	// CA is the hub's CA certificates, as PEM. The hub is recognised by them, not by its host name.
	CA string `json:"ca"`
	// Token is a user's token.
	Token string `json:"token,omitempty"`
	// TokenFile has the token, in place of Token. It may be replaced while a client runs: write the new
	// token before the old one is deleted or expires. In a configuration file, it is relative to that.
	TokenFile string `json:"tokenFile,omitempty"`
	// ProxyCA is the CA certificates, as PEM, of any proxy or load balancer that ends TLS on the way.
	// The proxy itself is the one in $HTTPS_PROXY.
	ProxyCA string `json:"proxyCA,omitempty"`
}

// LoadConfig reads the configuration file at path. If path is empty it reads the file that
// $TOWLINE_CONFIG names, or else towline/config.yaml in the user's configuration folder.
func LoadConfig(path string) (Config, error) {
	const where = "name one with --config or $" + ConfigEnv + "; a hub writes admin.yaml in its data folder, and `towline create user` prints one"
	if path = cmp.Or(path, os.Getenv(ConfigEnv)); path == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return Config{}, fmt.Errorf("%w; %s", ErrNoConfig, where)
		}
		path = filepath.Join(dir, "towline", "config.yaml")
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("%w at %s; %s", ErrNoConfig, path, where)
	} else if err != nil {
		return Config{}, fmt.Errorf("reading the configuration: %w", err)
	}
	var config Config
	// The parser's own error might quote the token.
	if yaml.Unmarshal(data, &config) != nil || config.Hub == "" || config.CA == "" || config.Token+config.TokenFile == "" {
		return Config{}, fmt.Errorf("%s is not a Towline configuration, which is YAML with hub, ca and token; %s", path, where)
	}
	if config.TokenFile != "" && !filepath.IsAbs(config.TokenFile) {
		config.TokenFile, err = filepath.Abs(filepath.Join(filepath.Dir(path), config.TokenFile))
	}
	return config, err
}

// Marshal returns the content of a configuration file.
func (c Config) Marshal() ([]byte, error) { return yaml.Marshal(c) }

// String describes the configuration without its token.
func (c Config) String() string { return "Towline hub " + c.Hub }
