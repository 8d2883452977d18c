// Command screenshots takes a picture of each of the dashboard's pages, with a simulated fleet that has
// some of every trouble. `make screenshots` runs it.
package main

import (
	"cmp"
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
	if err := cmp.Or(err, os.MkdirAll(out, 0o750)); err != nil {
		return err
	}
	chromium, err := browser.Start(ctx)
	if err != nil {
		return err
	}
	defer chromium.Close()
	c, link := camera{chromium, "https://" + hub.HTTPS, out}, bed.Run(hub.CLI(ctx, "dashboard"), "")
	if err := cmp.Or(link.Err(), c.shoot("login", "/login"), browser.SignIn(chromium.Context, strings.TrimSpace(link.Stdout)), c.shoot("empty", "/")); err != nil {
		return err
	}
	if err := stage(ctx, hub, size); err != nil {
		return err
	}
	for name, path := range map[string]string{
		"fleet": "/", "cluster": "/fleet/" + clusterName(failing), "cluster-offline": "/fleet/" + clusterName(offline), "objects": "/fleet/" + clusterName(offline) + "/shop",
		"distributions": "/distributions", "distribution": "/distributions/shop", "diff": "/distributions/shop/diff", "undo": "/distributions/shop/undo",
		"events": "/events", "error": "/fleet/nowhere",
	} {
		err = cmp.Or(err, c.shoot(name, path))
	}
	if complaints := chromium.Complaints(); len(complaints) > 0 {
		err = errors.Join(err, errors.New(strings.Join(complaints, "\n")))
	}
	return err
}

type camera struct {
	*browser.Browser
	site, out string
}

// shoot saves a page in light, in dark, and as a phone shows it.
func (c camera) shoot(name, path string) error {
	for _, look := range []struct {
		name, scheme  string
		width, height int64
	}{{"light", "light", 1360, 900}, {"dark", "dark", 1360, 1400}, {"phone", "light", 390, 1800}} {
		_, err := chromedp.Call(c.Context, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}})
		if err := cmp.Or(err, chromedp.Do(c.Context, chromedp.EmulateViewport(look.width, look.height), chromedp.Navigate(c.site+path), chromedp.WaitReady("body:not([data-live=connecting])"))); err != nil {
			return err
		}
		picture, err := chromedp.Run(c.Context, chromedp.CaptureScreenshot())
		if err := cmp.Or(err, os.WriteFile(filepath.Join(c.out, name+"-"+look.name+".png"), picture, 0o600)); err != nil {
			return err
		}
	}
	return nil
}
