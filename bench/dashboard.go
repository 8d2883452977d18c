package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/chromedp/chromedp"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/test/bed/browser"
)

// whenUsable resolves to the milliseconds from the start of the navigation until the page has been painted, with its script at work.
const whenUsable = `new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))`

// countUpdates counts what the live stream brings, and how long the page is too busy to answer.
const countUpdates = `(() => {
  window.seen = {updates: 0, bytes: 0, busy: 0, longest: 0};
  const parse = JSON.parse;
  JSON.parse = (text) => { seen.updates++; seen.bytes += text.length; return parse(text); };
  new PerformanceObserver(list => list.getEntries().forEach(({duration}) => {
    seen.busy += duration; seen.longest = Math.max(seen.longest, duration);
  })).observe({type: "longtask"});
  return true;
})()`

// dashboard loads the page of a large fleet in a real browser, and keeps it open while the whole fleet changes.
func dashboard(ctx context.Context, l *lab) error {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	s, err := l.simulate(ctx, fleetSize, 0)
	if err != nil {
		return err
	}
	defer s.close()
	b, err := browser.Start(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	link, err := s.api.Access.CreateDashboardLink(ctx, &towlinev1.CreateDashboardLinkRequest{})
	if err != nil {
		return err
	}
	if err := browser.SignIn(b.Context, link.GetUrl()); err != nil {
		return err
	}
	if err := l.timeFleetPage(b.Context, s); err != nil {
		return err
	}
	return l.floodFleetPage(b.Context, s)
}

// pageTimes are how long the fleet's page took to be served and to be usable, and how long a list of the fleet took.
type pageTimes struct{ served, usable, list time.Duration }

// loadFleetPage loads the page once, after a change.
func loadFleetPage(ctx context.Context, s *simulation, round int) (times pageTimes, _ error) {
	// A change while no page is open makes the hub read the fleet again.
	if err := chromedp.Do(ctx, chromedp.Navigate("about:blank")); err != nil {
		return times, err
	}
	change := &towlinev1.ClusterChange{SetLabels: map[string]string{"round": fmt.Sprint(round)}}
	if _, err := s.api.Clusters.UpdateCluster(ctx, &towlinev1.UpdateClusterRequest{Name: clusterName(0), Change: change}); err != nil {
		return times, err
	}
	list, err := timed(func() error {
		_, err := seq.Collect(s.api.ListClusters(ctx, &towlinev1.ListClustersRequest{PageSize: 1000}), 0)
		return err
	})
	if err != nil {
		return times, err
	}
	pause(ctx, time.Second)
	if err := chromedp.Do(ctx, chromedp.Navigate("https://"+s.hubs[0].HTTPS)); err != nil {
		return times, err
	}
	painted, err := browser.Eval[float64](ctx, whenUsable)
	if err != nil {
		return times, err
	}
	answered, err := browser.Eval[float64](ctx, `performance.getEntriesByType("navigation")[0].responseEnd`)
	if err != nil {
		return times, err
	}
	return pageTimes{served: time.Duration(answered * 1e6), usable: time.Duration(painted * 1e6), list: list}, nil
}

func (l *lab) timeFleetPage(ctx context.Context, s *simulation) error {
	var usable, served, read []time.Duration
	for round := range changeRounds {
		times, err := loadFleetPage(ctx, s, round)
		if err != nil {
			return err
		}
		usable = append(usable, times.usable)
		served = append(served, times.served)
		read = append(read, times.list)
	}
	page, err := browser.Eval[struct{ Cells, Bytes, Sent int }](ctx, `(() => {
	  const sum = (field) => performance.getEntries().reduce((n, entry) => n + (entry[field] ?? 0), 0);
	  return {Cells: document.querySelectorAll(".cells i").length, Bytes: sum("decodedBodySize"), Sent: sum("encodedBodySize")};
	})()`)
	if err != nil {
		return err
	}
	if err := expect("cells", page.Cells, fleetSize); err != nil {
		return err
	}
	l.figure("the page", "%d kB compressed; served in %d ms, against %d ms for a list of the fleet",
		page.Sent/1e3, median(served).Milliseconds(), median(read).Milliseconds())
	l.atMost("the page with its script and style, kB", float64(page.Bytes)/1e3, 1000)
	l.atMost("until it is usable, seconds", median(usable).Seconds(), 1)
	return nil
}

func (l *lab) floodFleetPage(ctx context.Context, s *simulation) error {
	if _, err := browser.Eval[bool](ctx, countUpdates); err != nil {
		return err
	}
	shows := func(selector string, count int) error {
		return await(ctx, func() error {
			pause(ctx, 250*time.Millisecond)
			got, err := browser.Eval[int](ctx, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
			if err != nil {
				return err
			}
			return expect(selector, got, count)
		})
	}
	// Every cluster takes a new revision, and then every one goes offline.
	took, err := timed(func() error {
		if err := s.change(ctx); err != nil {
			return err
		}
		if err := shows(".cells i:not([class])", fleetSize); err != nil {
			return err
		}
		s.cancel()
		return shows(".cells i.offline", fleetSize)
	})
	if err != nil {
		return err
	}
	seen, err := browser.Eval[struct{ Updates, Bytes, Busy, Longest float64 }](ctx,
		`({Updates: seen.updates, Bytes: seen.bytes, Busy: seen.busy, Longest: seen.longest})`)
	if err != nil {
		return err
	}
	l.figure("two changes to every cluster", "%.1f s; %.0f updates, of %.0f kB before compression; the longest task %.0f ms",
		took.Seconds(), seen.Updates, seen.Bytes/1e3, seen.Longest)
	l.atMost("updates a second", seen.Updates/took.Seconds(), 1)
	l.atMost("the share of the time that the page is busy", seen.Busy/1e3/took.Seconds(), 0.25)
	return nil
}
