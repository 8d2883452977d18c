package web

import (
	"cmp"
	"context"
	"fmt"
	"html/template"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"
	utilversion "k8s.io/apimachinery/pkg/util/version"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

const (
	pageRows = 50
	// Up to maxTiles clusters have their names in the grid, and past maxLargeCells its cells are small.
	maxTiles, maxLargeCells = 48, 1500
	// maxVersions is how many the spread shows by name.
	maxVersions = 6
	// maxFeatured is how many distributions the fleet's page shows.
	maxFeatured = 5
)

type fleetView struct {
	address
	Admin bool
	// Known is how many clusters the visitor can see, and Scope is what confines them.
	Known int
	Scope string
	// Problem is what is wrong with the filters.
	Problem string
	// Totals, Matching and Nodes are of the clusters that match all filters but that by state.
	Totals   []total
	Matching int
	Nodes    int32
	// Shown is the clusters that match all, in order of name.
	Shown              []*member
	Kubernetes, Agents spread
	Distributions      []*towlinev1.Distribution
	Rows               []*member
	Pager              pager
	order              string
}

type total struct {
	Health health
	N      int
}

// pager is the place of a page in a list. Its links are empty at the ends.
type pager struct {
	Label, Previous, Next string
}

func (d *Dashboard) fleetPage(ctx context.Context, v visit) (*page, error) {
	number, err := v.number("page")
	if err != nil {
		return nil, err
	}
	s, err := d.survey(ctx, v)
	if err != nil {
		return nil, err
	}
	view := &fleetView{
		address: address{v.URL}, Admin: v.user.GetRole() >= towlinev1.Role_ROLE_ADMIN, Known: len(s.members), Scope: v.user.GetClusterSelector(),
		Distributions: byUrgency(s.distributions)[:min(len(s.distributions), maxFeatured)], order: cmp.Or(v.get("sort"), "state"),
	}
	view.filter(s.members, v)
	view.Kubernetes = spreadOf(view.Shown, view.address, "kubernetes", func(m *member) string { return m.Kubernetes })
	view.Agents = spreadOf(view.Shown, view.address, "agent", func(m *member) string { return m.Agent })
	view.paginate(int(number))
	return &page{Title: "Fleet", Section: "fleet", layout: "fleet", parts: []string{"head", "filters", "totals", "grid", "names", "spread", "table"}, data: view}, nil
}

func (view *fleetView) filter(members []*member, v visit) {
	selector, err := plan.ParseSelector(v.get("selector"))
	if err != nil {
		view.Problem = sentence(err.Error())
		return
	}
	var counts [len(healthWords)]int
	search, state, kubernetes, agent := strings.ToLower(v.get("q")), v.get("state"), v.get("kubernetes"), v.get("agent")
	for _, m := range members {
		if !m.mentions(search) || !selector.Matches(labels.Set(m.Labels)) || cmp.Or(kubernetes, m.Kubernetes) != m.Kubernetes || cmp.Or(agent, m.Agent) != m.Agent {
			continue
		}
		counts[m.Health]++
		view.Matching, view.Nodes = view.Matching+1, view.Nodes+m.Nodes
		if state == "" || state == m.Health.Key() {
			view.Shown = append(view.Shown, m)
		}
	}
	for i, n := range counts {
		if h := health(i); n > 0 || h.Key() == state || h == healthFailing || h == healthOffline || h == healthReady {
			view.Totals = append(view.Totals, total{h, n})
		}
	}
}

// mentions reports whether a cluster has some lower-case text in its name or in a label.
func (m *member) mentions(search string) bool {
	if strings.Contains(m.Name, search) {
		return true
	}
	for key, value := range m.Labels {
		if strings.Contains(strings.ToLower(key+"="+value), search) {
			return true
		}
	}
	return false
}

var orders = map[string]func(a, b *member) int{
	"state":      func(a, b *member) int { return cmp.Compare(a.Health, b.Health) },
	"name":       func(a, b *member) int { return strings.Compare(a.Name, b.Name) },
	"kubernetes": func(a, b *member) int { return compareVersions(a.Kubernetes, b.Kubernetes) },
	"agent":      func(a, b *member) int { return compareVersions(a.Agent, b.Agent) },
	"nodes":      func(a, b *member) int { return cmp.Compare(a.Nodes, b.Nodes) },
	"seen":       func(a, b *member) int { return cmp.Compare(a.seen(), b.seen()) },
}

func (m *member) seen() int64 {
	if m.Connected {
		return math.MaxInt64
	}
	return m.LastSeen.GetSeconds()
}

// compareVersions puts v1.9 before v1.10, and what is no version first.
func compareVersions(a, b string) int {
	if a == b {
		return 0
	}
	numbers := func(s string) []uint {
		if parsed, err := utilversion.ParseGeneric(s); err == nil {
			return parsed.Components()
		}
		return nil
	}
	return cmp.Or(slices.Compare(numbers(a), numbers(b)), strings.Compare(a, b))
}

func (view *fleetView) paginate(number int) {
	key, descending := strings.CutPrefix(view.order, "-")
	compare := orders[key]
	if compare == nil {
		view.order, compare, descending = "state", orders["state"], false
	}
	sorted := slices.SortedStableFunc(slices.Values(view.Shown), func(a, b *member) int {
		if descending {
			a, b = b, a
		}
		return compare(a, b)
	})
	last := max((len(sorted)+pageRows-1)/pageRows, 1)
	number = min(max(number, 1), last)
	from, to := (number-1)*pageRows, min(number*pageRows, len(sorted))
	if view.Rows = sorted[from:to]; last > 1 {
		view.Pager.Label = english.Sprintf("%d–%d of %d", from+1, to, len(sorted))
	}
	if number > 1 {
		view.Pager.Previous = view.With("page", strconv.Itoa(number-1))
	}
	if number < last {
		view.Pager.Next = view.With("page", strconv.Itoa(number+1))
	}
}

// heading is that of a column which the table can be sorted by. Sorted is as aria-sort has it.
type heading struct{ Key, Title, Link, Sorted string }

// Heading returns the heading of a column.
func (view *fleetView) Heading(key, title string) heading {
	h := heading{key, title, view.With("sort", key), "none"}
	switch view.order {
	case key:
		h.Link, h.Sorted = view.With("sort", "-"+key), "ascending"
	case "-" + key:
		h.Sorted = "descending"
	}
	return h
}

// Filtered reports whether any filter is set.
func (view *fleetView) Filtered() bool {
	return view.With("sort", "") != view.Path
}

// Density is the class of the grid.
func (view *fleetView) Density() string {
	switch count := len(view.Shown); {
	case count <= maxTiles:
		return "tiles"
	case count <= maxLargeCells:
		return "large"
	}
	return "small"
}

// Worst returns the clusters that are shown, with the worst first.
func (view *fleetView) Worst() []*member {
	return slices.SortedStableFunc(slices.Values(view.Shown), orders["state"])
}

// Cells returns a grid without names, which a template would take ten times as long over. They are in
// order of name, so that Names need not be sent again, and the style sheet puts the worst first.
func (view *fleetView) Cells() template.HTML {
	var cells [len(healthWords)]string
	for i := range cells {
		cells[i] = fmt.Sprintf(`<i class="%s %s"></i>`, health(i).Badge().Tone, health(i).Key())
	}
	cells[healthReady] = "<i></i>"
	var html strings.Builder
	for _, m := range view.Shown {
		html.WriteString(cells[m.Health])
	}
	return template.HTML(html.String()) //nolint:gosec // It is made of constants.
}

// Names returns the name of each of Cells, with spaces between.
func (view *fleetView) Names() string {
	names := make([]string, len(view.Shown))
	for i, m := range view.Shown {
		names[i] = m.Name
	}
	return strings.Join(names, " ")
}

// spread is how many clusters have each version, newest first. The rarest are only counted.
type spread struct {
	Shares []share
	Others int
}

type share struct {
	Version, Link, Width string
	N                    int
}

func spreadOf(members []*member, at address, filter string, version func(*member) string) (s spread) {
	counts := map[string]int{}
	for _, m := range members {
		counts[version(m)]++
	}
	delete(counts, "")
	commonest := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	for i, name := range commonest {
		if n := counts[name]; i < maxVersions {
			s.Shares = append(s.Shares, share{name, at.With(filter, name), percent(max(100*float64(n)/float64(len(members)), minSegment)), n})
		} else {
			s.Others += n
		}
	}
	slices.SortFunc(s.Shares, func(a, b share) int { return compareVersions(b.Version, a.Version) })
	return s
}

func (d *Dashboard) approve(ctx context.Context, _ http.ResponseWriter, v visit) error {
	_, err := d.clusters.ApproveCluster(ctx, &towlinev1.ApproveClusterRequest{Name: v.PathValue("cluster"), Etag: v.get("etag")})
	if rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_ETAG_MISMATCH {
		return status.Error(codes.Aborted, "the cluster has changed since that page was shown; look at it again")
	}
	return err
}
