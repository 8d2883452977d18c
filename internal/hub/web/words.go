package web

import (
	"cmp"
	"html/template"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// tone is a class of the style sheet, with a colour and a shape of its own.
type tone string

const (
	toneGood    tone = "good"
	toneBusy    tone = "busy"
	toneWarning tone = "warn"
	toneBad     tone = "bad"
	toneSilent  tone = "off"
	toneAsking  tone = "ask"
	toneIdle    tone = "idle"
)

// tones has the states of clusters, deliveries, objects, rollouts, waves and events. Any other is idle.
var tones = map[string]tone{
	"ready": toneGood, "healthy": toneGood, "passed": toneGood,
	"updating": toneBusy, "applying": toneBusy, "progressing": toneBusy, "deploying": toneBusy,
	"soaking": toneBusy, "removing": toneBusy, "pruning": toneBusy,
	"degraded": toneWarning, "drifted": toneWarning, "held": toneWarning, "silent": toneWarning,
	"warning": toneWarning, "rolling back": toneWarning, "rolled back": toneWarning,
	"failed": toneBad, "not ready": toneBad, "rollback failed": toneBad,
	"frozen": toneAsking, "frozen on site": toneAsking, "pinned": toneAsking,
	"offline": toneSilent, "reconnecting": toneSilent,
	"needs approval": toneAsking, "paused": toneAsking,
}

// badge is a state, in a word and a tone.
type badge struct {
	Word string
	Tone tone
}

func badgeOf(word string) badge { return badge{word, cmp.Or(tones[word], toneIdle)} }

func deliveryBadge(d *towlinev1.Delivery) badge {
	b := badgeOf(text.Words(d.GetSummary()))
	if d.GetStale() { // That is said of the cluster. Of its delivery, nothing is known.
		b.Tone = toneSilent
	}
	return b
}

func revisionBadge(state towlinev1.RevisionState, rollout towlinev1.RolloutState) badge {
	return badgeOf(display.RevisionState(state, rollout))
}

func conditionBadge(c *towlinev1.Condition) badge {
	b := badge{c.GetStatus(), toneSilent}
	switch isTrue := c.GetStatus() == condition.True; {
	case c.GetStatus() == condition.Unknown:
	case isAlarm(c), !isTrue && c.GetType() == condition.Synced:
		b.Tone = toneWarning
	case isTrue:
		b.Tone = toneGood
	default:
		b.Tone = toneBad
	}
	return b
}

func isAlarm(c *towlinev1.Condition) bool {
	return c.GetType() == condition.DuplicateAgent || c.GetType() == condition.ClockSkew
}

func nodeBadge(node *towlinev1.Node) badge {
	b := badgeOf("not ready")
	if condition.Find(node.GetConditions(), condition.Ready).GetStatus() == condition.True {
		b = badgeOf("ready")
	}
	if node.GetUnschedulable() {
		b.Word += ", cordoned"
	}
	return b
}

// segment is a stretch of a bar, in percent.
type segment struct {
	badge
	N        int32
	X, Width string
}

// minSegment is the width that a state gets however few are in it.
const minSegment = 1.5

func segments(counts display.Counts) (bar []segment) {
	var total, x float64
	for _, c := range counts {
		total += float64(c.N)
	}
	for _, c := range counts {
		width := minSegment + (100-minSegment*float64(len(counts)))*float64(c.N)/total
		state, _, _ := strings.Cut(c.Word, " on revision")
		b := badge{c.Word, badgeOf(state).Tone}
		if c.Word == "not ready" { // That is said of the cluster. Of its delivery, nothing is known.
			b.Tone = toneSilent
		}
		bar = append(bar, segment{b, c.N, percent(x), percent(width)})
		x += width
	}
	return bar
}

// worst returns the first stretch of a bar that is not healthy, if there is one.
func worst(counts display.Counts) *segment {
	for _, s := range segments(counts) {
		if s.Tone != toneGood {
			return &s
		}
	}
	return nil
}

func timeoutOf(spec *towlinev1.RolloutSpec) time.Duration {
	return cmp.Or(spec.GetTimeout().AsDuration(), plan.DefaultTimeout)
}

func percent(n float64) string { return strconv.FormatFloat(n, 'f', 2, 64) + "%" }

func waveCounts(w *towlinev1.WaveStatus) display.Counts {
	if w.GetPassed() == 0 {
		return display.Unpassed(w)
	}
	return append(display.Counts{{N: w.GetPassed(), Word: "passed"}}, display.Unpassed(w)...)
}

// address is a page's own URL, from which its links are made.
type address struct{ *url.URL }

// Get returns a field of the query.
func (a address) Get(name string) string { return a.Query().Get(name) }

// With returns the address with some fields, given as names and values in turn, and at its first page.
func (a address) With(fields ...string) string {
	query := a.Query()
	query.Del("page")
	for field := range slices.Chunk(fields, 2) {
		query.Set(field[0], field[1])
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return (&url.URL{Path: a.Path, RawQuery: query.Encode()}).String()
}

var english = message.NewPrinter(language.English)

var functions = template.FuncMap{
	"asset":   func(name string) string { return "/static/" + name + "?v=" + assetVersion() },
	"num":     english.Sprint,
	"capital": capital,
	"join":    strings.Join,
	"split":   strings.Split,
	"odd":     func(i int) bool { return i%2 == 1 },
	"few":     text.List,
	"words":   text.Words,
	"tunnel":  protocol.TunnelWord,
	"instant": func(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339) },

	"badge": badgeOf, "deliveryBadge": deliveryBadge, "conditionBadge": conditionBadge, "nodeBadge": nodeBadge,
	"segments": segments, "worst": worst, "gate": gateOf, "retryWarning": display.RetryWarning,
	"share": display.Share, "wave": display.Wave, "timeout": timeoutOf,
	"revisionBadge": revisionBadge, "lastKnown": display.LastKnown, "failures": display.Failures, "causes": display.Causes,
	"count": text.Count[int32], "countsByRevision": display.DeliveriesByRevision,
	"deliveryCounts": display.Deliveries, "waveCounts": waveCounts,

	"when": display.When, "cpu": display.CPU, "memory": display.Memory, "value": display.Value,
	"targets": display.Targets, "object": display.Object, "drift": display.Drift,
	"healthRules": display.HealthRules,
	"charts":      display.Charts,

	"freezeBadge": freezeBadge, "freezeClusters": display.FreezeClusters, "freezeDistributions": display.FreezeDistributions,
	"freezeEnd": display.FreezeEnd, "siteFreeze": display.SiteFreeze, "thawed": display.Thawed, "exactly": display.Exactly,
	"window": window.Format, "nextWindow": display.NextWindow, "rolloutWindow": display.RolloutWindow,
	"pull": display.Pull, "revisionNote": display.RevisionNote,

	"syncBadge": syncBadge, "syncSource": display.SyncSource, "shortRevision": display.ShortRevision,
}
