package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text/display"
)

// parse checks the first towline command in a line of shell. Of one with quotes, it checks only the name.
func parse(line string) error {
	_, command, _ := strings.Cut(line, "towline ")
	command = command[:strings.IndexAny(command+"|", "|>#)&")]
	found, args, err := new(app).rootCommand().Find(strings.Fields(command))
	switch {
	case err != nil:
		return err
	case found.HasSubCommands():
		return errors.New("there is no such command")
	case strings.Contains(command, "'"):
		return nil
	}
	if err := found.ParseFlags(args); err != nil {
		return err
	}
	return found.ValidateArgs(found.Flags().Args())
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, "towline") {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			if err := parse(line); err != nil {
				t.Errorf("the example %q: %v", line, err)
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(new(app).rootCommand())
}

func TestOnlyPlainNumbersAndBooleansAreTyped(t *testing.T) {
	for _, typed := range []string{"3", "-3", "0.5", "true", "9007199254740993"} {
		if got := display.Value(manifest.Typed(typed)); got != typed {
			t.Errorf("%s becomes %s", typed, got)
		}
	}
	for _, plain := range []string{"0755", "1.10", "1e3", "no", "True", "NaN", "+Inf", "", "-0", "100000000000000000000"} {
		if got := display.Value(manifest.Typed(plain)); got != `"`+plain+`"` {
			t.Errorf("%s becomes %s", plain, got)
		}
	}
}

func TestWhenAWaitSucceedsOrFails(t *testing.T) {
	on := func(state towlinev1.DeliveryState, change func(*towlinev1.Delivery)) *towlinev1.Delivery {
		d := &towlinev1.Delivery{
			DistributionUid: "u", Revision: 2, AppliedRevision: 2, State: state, ClusterMode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE,
		}
		if change != nil {
			change(d)
		}
		return d
	}
	var (
		healthy      = on(towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, nil)
		progressing  = on(towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, nil)
		failed       = on(towlinev1.DeliveryState_DELIVERY_STATE_FAILED, func(d *towlinev1.Delivery) { d.AppliedRevision = 1 })
		offline      = on(towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, func(d *towlinev1.Delivery) { d.Offline = true })
		reconnecting = on(towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, func(d *towlinev1.Delivery) {
			d.Offline, d.Reconnecting, d.Stale = true, true, true
		})
		earlier = on(towlinev1.DeliveryState_DELIVERY_STATE_REMOVING, func(d *towlinev1.Delivery) { d.DistributionUid = "old" })
	)
	for i, c := range []struct {
		goal       goal
		deliveries []*towlinev1.Delivery
		want       string
	}{
		{goalHealthy, nil, "waiting"},
		{goalHealthy, []*towlinev1.Delivery{offline}, "waiting"},
		{goalHealthy, []*towlinev1.Delivery{healthy, offline, earlier}, "succeeded"},
		{goalHealthy, []*towlinev1.Delivery{healthy, reconnecting}, "waiting"},
		{goalHealthy, []*towlinev1.Delivery{progressing, failed}, "waiting"},
		{goalApplied, []*towlinev1.Delivery{progressing}, "succeeded"},
		{goalApplied, []*towlinev1.Delivery{progressing, failed}, "failing"},
	} {
		got := wait{goal: c.goal, uid: "u", revision: 2}.status(c.deliveries)
		if got.succeeded() != (c.want == "succeeded") || got.failing() != (c.want == "failing") {
			t.Errorf("case %d: want %s, got %+v", i, c.want, got)
		}
	}
}

func TestTheLiveDisplayRedrawsInPlace(t *testing.T) {
	var out strings.Builder
	p := &progress{out: &out, goal: goalHealthy, width: 40}
	var many []*towlinev1.Delivery
	for i := range 100 {
		many = append(many, &towlinev1.Delivery{Cluster: fmt.Sprint("c", i), Message: strings.Repeat("long\n", 50)})
	}
	p.show(waitStatus{pending: many})
	if lines := strings.Count(out.String(), "\n"); lines != maxLiveRows+1 {
		t.Errorf("it drew %d lines", lines)
	}
	out.Reset()
	p.show(waitStatus{done: many})
	if want := fmt.Sprintf("\x1b[%dA", maxLiveRows+1); !strings.HasPrefix(out.String(), want) || !strings.Contains(out.String(), "100/100") {
		t.Errorf("it drew %q", out.String())
	}
}
