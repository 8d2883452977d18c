package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// The parts of a comment are bounded in bytes, so that the whole stays within GitHub's 65,536 characters.
const (
	maxNoticeBytes  = 3000
	maxTableRows    = 60
	maxDetailsBytes = 30000
	maxDetailBytes  = 8000
	maxLineBytes    = 500
	maxNameBytes    = 63
)

// headlines has the first line of a comment for each outcome.
var headlines = map[outcome]string{
	outcomeChanges:     "there are changes",
	outcomeError:       "an error",
	outcomeFailed:      "the release has failed",
	outcomeTimeout:     "timed out",
	outcomeUnreachable: "the hub cannot be reached",
	outcomeRefused:     "refused",
	outcomeDiffers:     "the fleet is not as its files say",
	outcomeSuperseded:  "superseded",
	outcomeFrozen:      "waiting for a freeze",
	outcomeInterrupted: "interrupted",
}

// comment is Markdown for a pull request. Text that is not Towline's own goes only into blocks of code, or through safeName.
// There it mentions nobody, links to nothing and runs no quick action.
type comment struct{ text strings.Builder }

func (c *comment) write(markdown string) { c.text.WriteString(markdown) }

func (c *comment) writef(format string, args ...any) { c.write(fmt.Sprintf(format, args...)) }

// markdown returns the report as a comment.
func (r *report) markdown(command string, result outcome, failure string) string {
	var c comment
	c.writef("### towline %s: %s\n", command, cmp.Or(headlines[result], r.successHeadline()))
	if failure != "" {
		c.notice("Error", []string{failure})
	}
	var details []detail
	if r.plan != nil {
		c.plan(r)
		details = planDetails(r.plan)
	}
	if r.live != nil && len(r.live.changes) > 0 {
		c.notice("Summary", linesOf(func(w *diffWriter) { w.liveTally(r.live) }))
		details = []detail{{"Objects", linesOf(func(w *diffWriter) { w.liveChanges(r.live) })}}
	}
	c.notice("Warnings", r.warnings)
	c.details(details)
	return c.text.String()
}

func (r *report) successHeadline() string {
	switch {
	case r.plan == nil:
		return "no changes"
	case len(notCompared(r.plan)) > 0:
		return "no changes in what was compared"
	case !r.plan.Summary.GetChanged():
		return "no changes"
	case r.dryRun:
		return "there are changes (dry run)"
	}
	return "applied"
}

func (c *comment) plan(r *report) {
	c.write("\n")
	for _, line := range planCounts(r.plan) {
		c.write("- " + line + "\n")
	}
	c.table(r)
	c.notice("An apply would be refused", r.plan.Summary.GetRefusals())
	c.notice("Not as its files say", differences(r.plan))
	c.notice("Not compared", notCompared(r.plan))
	var waits []string
	for _, d := range r.plan.Distributions {
		switch result := r.waits[d.GetName()]; {
		case result.err != nil:
			waits = append(waits, d.GetName()+": "+fmt.Sprint(result.document()["message"]))
		case result.gate != "":
			waits = append(waits, fmt.Sprintf("%s: wave %s waits for towline rollout promote %[1]s", d.GetName(), result.gate))
		}
	}
	c.notice("Needs a person", waits)
}

// table has a row for each distribution that changes. What is deleted or loses clusters comes first, so that it is the last to be left out.
func (c *comment) table(r *report) {
	rows := slices.DeleteFunc(slices.Clone(r.plan.Distributions), isQuiet)
	if len(rows) == 0 {
		return
	}
	rank := func(d *client.DistributionResult) int {
		if d.GetAction() == actionDelete || len(d.GetLostClusters()) > 0 {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(rows, func(a, b *client.DistributionResult) int { return cmp.Compare(rank(a), rank(b)) })
	c.write("\n| Distribution | Action | Clusters gained | Clusters lost |\n|---|---|--:|--:|\n")
	for _, d := range rows[:min(len(rows), maxTableRows)] {
		c.writef("| `%s` | %s | %s | %s |\n", safeName(d.GetName()), wordingOf(d.GetAction()).word,
			nonZero(int64(len(d.GetGainedClusters()))), nonZero(int64(len(d.GetLostClusters()))))
	}
	if more := len(rows) - maxTableRows; more > 0 {
		c.writef("\nLeft out of this table: %s.\n", text.Count(more, "more distribution"))
	}
}

// notice writes some lines under a title, if there are any.
func (c *comment) notice(title string, lines []string) {
	if len(lines) > 0 {
		c.write("\n**" + title + "**\n")
		c.block("text", lines, maxNoticeBytes)
	}
}

// block writes as many lines as fit in room, as code. It says how many it has left out.
func (c *comment) block(language string, lines []string, room int) {
	c.write("\n```" + language + "\n")
	shown, used := 0, 0
	for _, line := range lines {
		line = codeLine(line)
		if used+len(line) > room {
			break
		}
		c.write(line)
		used += len(line)
		shown++
	}
	c.write("```\n")
	if shown < len(lines) {
		c.writef("\nLeft out: %s. `-o json` has all of it.\n", text.Count(len(lines)-shown, "more line"))
	}
}

// codeLine returns one line that cannot end its block. Nor does it start with a slash, as GitLab's quick actions do.
func codeLine(line string) string {
	line = text.Clip(text.Printable(line), maxLineBytes)
	if start := strings.TrimSpace(line); strings.HasPrefix(start, "```") || strings.HasPrefix(start, "/") {
		line = "    " + line // A fence may be indented by three spaces at most.
	}
	return line + "\n"
}

var notInNames = regexp.MustCompile(`[^a-z0-9.-]`)

// safeName returns a name with nothing in it that Markdown or HTML would act on. The hub allows no other names.
func safeName(name string) string {
	return notInNames.ReplaceAllString(name[:min(len(name), maxNameBytes)], "?")
}

// detail is a part of a comment that is folded away.
type detail struct {
	// title is HTML.
	title string
	lines []string
}

// size returns the room that all of it would take, or maxDetailBytes if that is less.
func (d detail) size() (size int) {
	for _, line := range d.lines {
		if size += len(codeLine(line)); size >= maxDetailBytes {
			return maxDetailBytes
		}
	}
	return size
}

func planDetails(plan *client.SetResult) (details []detail) {
	if lines := linesOf(func(w *diffWriter) { w.clusterChanges(plan.Clusters) }); len(lines) > 0 {
		details = append(details, detail{"Clusters", lines})
	}
	for _, d := range plan.Distributions {
		if lines := linesOf(func(w *diffWriter) { w.distribution(d) }); len(lines) > 0 {
			details = append(details, detail{"<code>" + safeName(d.GetName()) + "</code>", lines})
		}
	}
	return details
}

func (c *comment) details(all []detail) {
	shown := all[:min(len(all), maxTableRows)]
	sizes := make([]int, len(shown))
	for i, d := range shown {
		sizes[i] = d.size()
	}
	room := fairShare(sizes, maxDetailsBytes)
	for _, d := range shown {
		c.write("\n<details><summary>" + d.title + "</summary>\n")
		c.block("diff", d.lines, room)
		c.write("\n</details>\n")
	}
	if more := len(all) - len(shown); more > 0 {
		c.writef("\nLeft out: the changes to %s. `-o json` has all of it.\n", text.Count(more, "more distribution"))
	}
}

// fairShare returns the most that each of some parts may take of the room. What the small ones leave goes to the others.
func fairShare(sizes []int, room int) int {
	for i, size := range slices.Sorted(slices.Values(sizes)) {
		if share := room / (len(sizes) - i); size > share {
			return share
		}
		room -= size
	}
	return maxDetailBytes
}

// linesOf returns what write writes, without colours or empty lines at its start.
func linesOf(write func(*diffWriter)) []string {
	var out strings.Builder
	w := &diffWriter{Writer: bufio.NewWriter(&out)}
	write(w)
	_ = w.Flush() // A Builder cannot fail.
	if out.Len() == 0 {
		return nil
	}
	return strings.Split(strings.Trim(out.String(), "\n"), "\n")
}
