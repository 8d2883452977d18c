// Command screenshots takes a picture of each of the dashboard's pages, with a simulated fleet that has
// some of every trouble. `make screenshots` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/browser"
)

func main() {
	bin := flag.String("bin", "bin", "the folder with Towline's programs")
	out := flag.String("out", "bin/screenshots", "the folder for the pictures")
	size := flag.Int("clusters", 1200, "the size of the fleet, at least 12")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	err := run(ctx, *bin, *out, max(*size, 12))
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "screenshots:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin, out string, size int) (err error) {
	if bin, err = filepath.Abs(bin); err != nil {
		return err
	}
	b, err := bed.New(ctx, bin)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	hub, err := b.StartHub(ctx, "--anonymous-rate=10000")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	chromium, err := browser.Start(ctx)
	if err != nil {
		return err
	}
	defer chromium.Close()
	err = camera{chromium, "https://" + hub.HTTPS, out}.shootAll(ctx, hub, size)
	if problems := chromium.Errors(); len(problems) > 0 {
		err = errors.Join(err, errors.New(strings.Join(problems, "\n")))
	}
	return err
}

type camera struct {
	*browser.Browser
	site, out string
}

// shootAll saves every page: those of an empty hub first, and then those of a fleet of some size.
func (c camera) shootAll(ctx context.Context, hub *bed.Hub, size int) error {
	if err := c.shoot("login", "/login"); err != nil {
		return err
	}
	link := bed.Run(hub.CLI(ctx, "dashboard"), "")
	if err := link.Err(); err != nil {
		return err
	}
	if err := browser.SignIn(c.Context, strings.TrimSpace(link.Stdout)); err != nil {
		return err
	}
	if err := c.shoot("empty", "/"); err != nil {
		return err
	}
	if err := setUpFleet(ctx, hub, size); err != nil {
		return err
	}
	pages := map[string]string{
		"fleet":           "/",
		"cluster":         "/fleet/" + clusterName(failing),
		"cluster-offline": "/fleet/" + clusterName(offline),
		"objects":         "/fleet/" + clusterName(offline) + "/shop",
		"distributions":   "/distributions",
		"distribution":    "/distributions/shop",
		"diff":            "/distributions/shop/diff",
		"failures":        "/distributions/shop/failures",
		"undo":            "/distributions/shop/undo",
		"rolled-back":     "/distributions/tills",
		"resume":          "/distributions/tills/resume",
		"promote":         "/distributions/monitoring/promote",
		"approve":         "/approve/visby-001",
		"cluster-frozen":  "/fleet/" + clusterName(frozen),
		"freezes":         "/freezes",
		"freeze":          "/freeze?cluster=" + clusterName(frozen),
		"thaw":            "/freezes/stocktake/delete",
		"restarted":       "/distributions/ingress",
		"restart":         "/distributions/ingress/restart",
		"events":          "/events",
		"error":           "/fleet/nowhere",
	}
	for name, path := range pages {
		if err := c.shoot(name, path); err != nil {
			return err
		}
	}
	return nil
}

// screen is a colour scheme and a size to show a page in.
type screen struct {
	name, scheme  string
	width, height int64
}

var screens = []screen{{"light", "light", 1360, 900}, {"dark", "dark", 1360, 1400}, {"phone", "light", 390, 1800}}

// shoot saves a page as each of the screens shows it.
func (c camera) shoot(name, path string) error {
	for _, s := range screens {
		picture, err := c.capture(path, s)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c.out, name+"-"+s.name+".png"), picture, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (c camera) capture(path string, s screen) ([]byte, error) {
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: s.scheme}}}
	if _, err := chromedp.Call(c.Context, emulation.SetEmulatedMedia, media); err != nil {
		return nil, err
	}
	err := chromedp.Do(c.Context,
		chromedp.EmulateViewport(s.width, s.height),
		chromedp.Navigate(c.site+path),
		chromedp.WaitReady("body:not([data-live=connecting])"))
	if err != nil {
		return nil, err
	}
	return chromedp.Run(c.Context, chromedp.CaptureScreenshot())
}
