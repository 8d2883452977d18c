package web

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text/display"
	"github.com/towline-io/towline/internal/text/moment"
)

// freezeForm is the fields of a new freeze, as the user has typed them.
type freezeForm struct {
	// Cluster is set if the user has come from its page. Otherwise Which says what Clusters holds.
	Cluster, Which, Clusters string
	Name, Reason             string
	Distributions            string
	From, Until              string
	// Zone is the one for times that name none.
	Zone *time.Location
	// Problem is why the form was refused.
	Problem string
	// Next is the page that the user came from.
	Next string
}

// readFreezeForm reads the fields from the form, or from the query of a link to it.
func (d *Dashboard) readFreezeForm(ctx context.Context, req request) (*freezeForm, error) {
	form := &freezeForm{
		Cluster: req.get("cluster"), Which: req.get("which"), Clusters: req.get("clusters"),
		Name: req.get("name"), Reason: req.get("reason"), Distributions: req.get("distributions"),
		From: req.get("from"), Until: req.get("until"), Zone: time.UTC, Next: localPath(req.get("next")),
	}
	if form.Cluster == "" {
		return form, nil
	}
	cluster, err := d.clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: form.Cluster})
	if err != nil {
		return nil, err
	}
	form.Zone = display.Zone(cluster)
	return form, nil
}

func (form *freezeForm) page() *page {
	return &page{Title: "New freeze", Section: "freezes", layout: "freeze", parts: []string{"form"}, data: form}
}

// newFreezePage proposes a name and an end, so that somebody on a phone need type only a reason.
func (d *Dashboard) newFreezePage(ctx context.Context, req request) (*page, error) {
	const suffixLength = 5
	form, err := d.readFreezeForm(ctx, req)
	if err != nil {
		return nil, err
	}
	form.Name = "freeze-" + strings.ToLower(rand.Text()[:suffixLength])
	form.Until = "4h"
	return form.page(), nil
}

// freeze returns what the form asks for.
func (form *freezeForm) freeze(now time.Time) (*towlinev1.Freeze, error) {
	freeze := &towlinev1.Freeze{Name: form.Name, Reason: form.Reason, Distributions: splitNames(form.Distributions)}
	var err error
	if freeze.Targets, err = form.targets(); err != nil {
		return nil, err
	}
	now = now.In(form.Zone)
	if freeze.StartTime, err = readTime("the start", form.From, now, moment.ParseStart); err != nil {
		return nil, err
	}
	if freeze.EndTime, err = readTime("the end", form.Until, now, moment.ParseEnd); err != nil {
		return nil, err
	}
	return freeze, nil
}

func (form *freezeForm) targets() (*towlinev1.Targets, error) {
	switch {
	case form.Cluster != "":
		return &towlinev1.Targets{ClusterNames: []string{form.Cluster}}, nil
	case form.Which == "all" && form.Clusters == "":
		return &towlinev1.Targets{AllClusters: true}, nil
	case form.Which == "all":
		return nil, status.Error(codes.InvalidArgument, "you have chosen all clusters, and also named some; choose one or the other")
	case form.Clusters == "":
		return nil, status.Error(codes.InvalidArgument, "say which clusters, as in `shop-1, shop-2`, or by label as in `env=prod`")
	case form.Which == "selector":
		return &towlinev1.Targets{ClusterSelector: form.Clusters}, nil
	}
	return &towlinev1.Targets{ClusterNames: splitNames(form.Clusters)}, nil
}

func splitNames(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// readTime returns nil for a field that was left empty.
func readTime(field, written string, now time.Time, parse func(string, time.Time) (time.Time, error)) (*timestamppb.Timestamp, error) {
	if written == "" {
		return nil, nil
	}
	t, err := parse(written, now)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "%s cannot be %.60q: %v", field, written, err)
	}
	return timestamppb.New(t), nil
}

// refusedForm is the error of an action whose form is to be shown again, with what the user has typed.
type refusedForm struct {
	error
	again *page
}

func (r refusedForm) Unwrap() error { return r.error }

// refuse answers a form whose action has failed.
func (d *Dashboard) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if refused, ok := errors.AsType[refusedForm](err); ok {
		d.write(w, r, d.httpStatus(refused.error), refused.again)
		return
	}
	d.fail(w, r, err)
}

func (d *Dashboard) createFreeze(ctx context.Context, _ http.ResponseWriter, req request) error {
	form, err := d.readFreezeForm(ctx, req)
	if err != nil {
		return err
	}
	if err = d.submitFreeze(ctx, req.user, form); err == nil {
		return nil
	}
	form.Problem = sentence(status.Convert(err).Message())
	again := form.page()
	again.User = req.user
	return refusedForm{err, again}
}

func (d *Dashboard) submitFreeze(ctx context.Context, user *towlinev1.User, form *freezeForm) error {
	wanted, err := form.freeze(time.Now())
	if err != nil {
		return err
	}
	_, refused := d.freezes.CreateFreeze(ctx, &towlinev1.CreateFreezeRequest{Freeze: wanted})
	if status.Code(refused) != codes.AlreadyExists {
		return refused
	}
	existing, err := d.freezes.GetFreeze(ctx, &towlinev1.GetFreezeRequest{Name: wanted.GetName()})
	if err == nil && existing.GetAuthor() == user.GetName() && isResent(existing, wanted) {
		return nil
	}
	return refused
}

// isResent reports whether a freeze is the one that the same form has just made. A duration has moved on meanwhile.
func isResent(existing, wanted *towlinev1.Freeze) bool {
	const slack = time.Minute
	near := func(a, b *timestamppb.Timestamp) bool { return a.AsTime().Sub(b.AsTime()).Abs() < slack }
	return existing.GetReason() == wanted.GetReason() &&
		proto.Equal(existing.GetTargets(), wanted.GetTargets()) &&
		slices.Equal(existing.GetDistributions(), wanted.GetDistributions()) &&
		near(existing.GetEndTime(), wanted.GetEndTime()) &&
		(wanted.GetStartTime() == nil || near(existing.GetStartTime(), wanted.GetStartTime()))
}
