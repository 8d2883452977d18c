package client_test

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"testing"
	"time"

	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

// TestMain gives the examples a real hub, with oslo on a real API server, and bergen offline.
func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		// The examples need Kubernetes, and an example cannot skip itself.
		if err := flag.Set("test.skip", "^Example"); err != nil {
			log.Fatal(err)
		}
		os.Exit(m.Run())
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	b, err := bed.New(ctx, "")
	if err != nil {
		log.Fatal(err)
	}
	code := 1
	err = startFleet(ctx, b)
	if err == nil {
		code = m.Run()
	}
	if err := errors.Join(err, b.Close()); err != nil {
		code = 1
		log.Print(err)
	}
	cancel()
	os.Exit(code)
}

func startFleet(ctx context.Context, b *bed.Bed) error {
	if err := b.Build(ctx, false, "towline-hub", "towline-agent", "towline"); err != nil {
		return err
	}
	hub, err := b.StartHub(ctx)
	if err != nil {
		return err
	}
	oslo, err := b.StartMember(ctx, bed.MemberOptions{Name: "oslo"})
	if err != nil {
		return err
	}
	if err := os.Setenv(client.ConfigEnv, hub.Config); err != nil {
		return err
	}
	if err := oslo.Install(ctx, hub, "oslo", "--label", "env=prod", "--namespace", "towline"); err != nil {
		return err
	}
	if err := bed.Run(hub.CLI(ctx, "create", "cluster", "bergen", "--label", "env=prod"), "").Err(); err != nil {
		return err
	}
	if _, err := oslo.StartAgent(ctx, "towline"); err != nil {
		return err
	}
	api := connect()
	err = bed.Poll(ctx, func() error {
		_, err := api.RESTConfig(ctx, "oslo")
		return err
	})
	return errors.Join(err, api.Close())
}
