// Package browser runs a real Chromium for the dashboard's tests, its benchmark and its pictures.
package browser

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"sync"

	"github.com/chromedp/chromedp"

	"github.com/towline-io/towline/test/bed"
)

// Browser is a headless Chromium with one tab, and a profile of its own.
type Browser struct {
	// Context takes chromedp's actions.
	Context context.Context
	Close   func()

	mu       sync.Mutex
	problems []string
}

// Start starts a browser that can reach only loopback, and takes any certificate there.
func Start(ctx context.Context) (*Browser, error) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		return nil, fmt.Errorf("%w; install Chromium, which is Debian's package chromium", err)
	}
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.WindowSize(1360, 900),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	tab, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	b := &Browser{Context: tab, Close: func() {
		_ = chromedp.Cancel(tab)
		closeTab()
		stop()
		listening.Wait()
	}}
	if err := chromedp.Do(tab, chromedp.Navigate("about:blank")); err != nil {
		b.Close()
		return nil, err
	}
	console := chromedp.Console(tab)
	listening.Go(func() {
		for message, err := range console {
			if err != nil {
				return
			}
			if message.Source != "network" && (message.IsException() || message.Type == chromedp.ConsoleError) {
				b.mu.Lock()
				b.problems = append(b.problems, message.Text)
				b.mu.Unlock()
			}
		}
	})
	return b, nil
}

// Errors returns the errors of scripts so far, and the breaches of a content security policy.
func (b *Browser) Errors() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.problems)
}

// Eval returns the value of some script, or of its promise.
func Eval[T any](ctx context.Context, script string) (T, error) {
	return chromedp.Run(ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

// SignIn follows a link from `towline dashboard`, and waits until the fleet's page is live.
func SignIn(ctx context.Context, link string) error {
	// Navigate would wait for the first page to load, which leaves before it has.
	if _, err := Eval[string](ctx, fmt.Sprintf("location.href = %q", link)); err != nil {
		return err
	}
	return bed.Poll(ctx, func() error {
		state, err := Eval[string](ctx, `location.pathname + " " + document.body?.dataset.live`)
		if err != nil {
			return err
		}
		if state != "/ on" {
			return fmt.Errorf("the browser is at %s", state)
		}
		return nil
	})
}
