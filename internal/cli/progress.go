package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	barWidth = 24
	// maxLiveRows keeps the display within a small terminal, where it could not be redrawn otherwise.
	maxLiveRows = 12
	// briefInterval keeps the log of a set short, however many clusters it goes to.
	briefInterval = 5 * time.Second
)

// progress shows a wait as it goes: redrawn in place on a terminal, and as plain lines elsewhere.
type progress struct {
	out  io.Writer
	goal goal
	// width is that of the terminal, or zero.
	width int
	// subject is the distribution's name, if others are followed at the same time. The lines are then few.
	subject string
	pace    rate.Sometimes

	drawn int
	said  map[string]string
}

func (a *app) newProgress(g goal) *progress {
	p := &progress{out: a.stderr, goal: g, said: map[string]string{}, subject: a.subject}
	p.pace.Interval = briefInterval
	if width, ok := terminal(a.stderr); ok {
		p.width = width
	}
	return p
}

func (p *progress) show(t waitStatus) {
	if p.subject != "" {
		if !t.succeeded() {
			p.sayBriefly(fmt.Sprintf("%d/%d %s; %s", t.reached(), t.reached()+len(t.pending)+len(t.failed), p.goal, t.obstacle()))
		}
		return
	}
	deliveries := slices.Concat(t.failed, t.pending, t.done, t.frozen)
	if p.width > 0 {
		p.draw(t, deliveries)
		return
	}
	for _, d := range deliveries {
		line := d.GetCluster() + ": " + display.DeliveryState(d)
		if message := display.DeliveryMessage(d); message != "" {
			line += ": " + message
		}
		p.sayIfChanged(d.GetCluster(), line)
	}
}

// sayBriefly prints a line about the subject, unless another has just been printed.
func (p *progress) sayBriefly(line string) {
	p.pace.Do(func() { p.sayIfChanged(p.subject, p.subject+": "+line) })
}

// sayIfChanged prints a line, unless it is the last one that was printed about its subject.
func (p *progress) sayIfChanged(subject, line string) {
	if p.said[subject] != line {
		p.said[subject] = line
		_, _ = fmt.Fprintln(p.out, text.Printable(line))
	}
}

func (p *progress) draw(t waitStatus, deliveries []*towlinev1.Delivery) {
	total := t.reached() + len(t.pending) + len(t.failed)
	filled := barWidth * t.reached() / max(total, 1)
	var body strings.Builder
	fmt.Fprintf(&body, "%s%s  %d/%d %s\n", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), t.reached(), total, p.goal)

	shown := deliveries[:min(len(deliveries), maxLiveRows)]
	slices.SortFunc(shown, byCluster)
	rows := &table{out: &body, indent: "  "}
	for _, d := range shown {
		rows.add(d.GetCluster(), display.DeliveryState(d), healthyObjects(d), cmp.Or(display.DeliveryMessage(d), " "))
	}
	_ = rows.flush() // A Builder cannot fail.

	p.redraw(body.String())
}

// redraw puts lines in the place of those that were drawn last.
func (p *progress) redraw(body string) {
	var frame strings.Builder
	if p.drawn > 0 {
		fmt.Fprintf(&frame, "\x1b[%dA", p.drawn) // Back up to the first line.
	}
	frame.WriteString("\x1b[J\x1b[?7l") // Clear from there, and cut long lines instead of wrapping them.
	p.drawn = 0
	for line := range strings.SplitSeq(strings.TrimSuffix(body, "\n"), "\n") {
		runes := []rune(line)
		frame.WriteString(string(runes[:min(len(runes), p.width)]) + "\n")
		p.drawn++
	}
	_, _ = io.WriteString(p.out, frame.String()+"\x1b[?7h")
}

func byCluster(a, b *towlinev1.Delivery) int { return strings.Compare(a.GetCluster(), b.GetCluster()) }
