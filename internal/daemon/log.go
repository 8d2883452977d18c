package daemon

import (
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"
)

// LogFlags are the flags that shape a program's log.
type LogFlags struct {
	level, format string
}

// Register adds --log-level and --log-format.
func (f *LogFlags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "trace, debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "text or json")
}

// Logger returns the program's logger, and routes gRPC's own log into it.
func (f *LogFlags) Logger(name string) (hclog.Logger, error) {
	level := hclog.LevelFromString(f.level)
	if level == hclog.NoLevel {
		return nil, fmt.Errorf("--log-level %q is not known; use trace, debug, info, warn or error", f.level)
	}
	if f.format != "text" && f.format != "json" {
		return nil, fmt.Errorf("--log-format %q is not known; use text or json", f.format)
	}
	log := hclog.New(&hclog.LoggerOptions{Name: name, Level: level, JSONFormat: f.format == "json", Output: os.Stderr})

	// gRPC's warnings repeat errors that its callers report better, and its info is chatter.
	debug := log.Named("grpc").StandardWriter(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, debug, io.Discard))
	return log, nil
}
