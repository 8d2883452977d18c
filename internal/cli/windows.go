package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
)

// windowList is a flag that can be repeated, each time with one window.
type windowList struct{ values *[]*towlinev1.Window }

func (windowList) Type() string   { return "window" }
func (windowList) String() string { return "" }

func (l windowList) Set(s string) error {
	if strings.TrimSpace(s) == "" {
		return errors.New(`write it as in "` + window.Example + `"; to remove a cluster's windows, use set cluster --no-windows`)
	}
	parsed, err := window.ParseText(s)
	if err != nil { // The flag's own error quotes the text.
		return fmt.Errorf("%w; write a window such as %q", errors.Unwrap(err), window.Example)
	}
	*l.values = append(*l.values, parsed)
	return nil
}

const windowUsage = `a time for changes, in the cluster's zone, as in "` + window.Example + `"; can be repeated`

// windowChange is the flags that replace the windows of clusters.
type windowChange struct {
	windows []*towlinev1.Window
	none    bool
}

func (c *windowChange) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(windowList{&c.windows}, "window", windowUsage+", and replaces the present ones")
	cmd.Flags().BoolVar(&c.none, "no-windows", false, "remove the windows, so that changes may start at any time")
}

// list returns nil if the windows stay as they are.
func (c *windowChange) list(cmd *cobra.Command) (*towlinev1.WindowList, error) {
	switch {
	case c.none && len(c.windows) > 0:
		return nil, usage(cmd, "give either --window or --no-windows")
	case c.none || len(c.windows) > 0:
		return &towlinev1.WindowList{Windows: c.windows}, nil
	}
	return nil, nil
}

// sayWindows says what a change has done about windows. clusters is as they were before it.
func (a *app) sayWindows(clusters []*towlinev1.Cluster, change *towlinev1.ClusterChange, hastened int32) {
	if windows := change.GetWindows().GetWindows(); len(windows) > 0 {
		a.say("windows: %s; they apply to distributions that have `rollout: {window: cluster}`", window.FormatAll(windows))
		if change.TimeZone == nil {
			a.warnOfMissingZones(clusters)
		}
	}
	switch {
	case !change.GetIgnoreWindows():
	case hastened == 0:
		a.say("nothing was waiting for a window")
	default:
		a.say("what waited for a window goes out now: %s", text.Count(hastened, "change"))
	}
}

func (a *app) warnOfMissingZones(clusters []*towlinev1.Cluster) {
	var names []string
	for _, cluster := range clusters {
		if cluster.GetTimeZone() == "" {
			names = append(names, cluster.GetName())
		}
	}
	if len(names) > 0 {
		a.warn("the windows of " + text.List(names) + " go by UTC; for local time, set a zone, as in --time-zone Europe/Oslo")
	}
}
