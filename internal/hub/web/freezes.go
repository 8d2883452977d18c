package web

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

// maxFreezesBeside is how many freezes the page of a cluster or a distribution shows.
const maxFreezesBeside = 20

// aboutFreezes leaves a freeze's count of clusters to the periodic refresh.
func aboutFreezes(*http.Request) func(store.Change) bool {
	return func(c store.Change) bool { return c.Topic == store.TopicFreeze }
}

// withFreezes follows every freeze too, since a change of one does not say what it covers.
func withFreezes(follow follower) follower {
	return func(r *http.Request) func(store.Change) bool {
		concerns := follow(r)
		return func(c store.Change) bool { return concerns(c) || c.Topic == store.TopicFreeze }
	}
}

// freezeList is a page of freezes, as one user sees them.
type freezeList struct {
	Items []*towlinev1.Freeze
	// Zone is the one that times are shown in.
	Zone *time.Location
	// Here is the page that the list is on, to which a deletion leads back.
	Here string
	// NextToken is empty if there are no more.
	NextToken string
	user      *towlinev1.User
}

// MayCreate reports whether the user's role lets them create a freeze.
func (l freezeList) MayCreate() bool { return protocol.HasRole(l.user, towlinev1.Role_ROLE_OPERATOR) }

// MayDelete reports whether to offer the deletion of a freeze. The API decides.
func (l freezeList) MayDelete(f *towlinev1.Freeze) bool {
	return protocol.HasRole(l.user, towlinev1.Role_ROLE_ADMIN) || l.MayCreate() && f.GetAuthor() == l.user.GetName()
}

func (d *Dashboard) listFreezes(ctx context.Context, req request, list *towlinev1.ListFreezesRequest) (freezeList, error) {
	resp, err := d.freezes.ListFreezes(ctx, list)
	if err != nil {
		return freezeList{}, err
	}
	return freezeList{Items: resp.GetFreezes(), Zone: time.UTC, Here: req.URL.Path, NextToken: resp.GetNextPageToken(), user: req.user}, nil
}

// freezesOf returns the first few freezes that cover a distribution.
func (d *Dashboard) freezesOf(ctx context.Context, req request, distribution string) (freezeList, error) {
	return d.listFreezes(ctx, req, &towlinev1.ListFreezesRequest{Distribution: distribution, PageSize: maxFreezesBeside})
}

func freezeBadge(f *towlinev1.Freeze) badge {
	switch {
	case f.GetState() == towlinev1.FreezeState_FREEZE_STATE_SCHEDULED:
		return badge{"scheduled", toneIdle}
	case f.GetRevision() != 0:
		return badge{"pinned", toneAsking}
	}
	return badge{"in force", toneAsking}
}

type freezesView struct {
	address
	Freezes freezeList
	Pager   pager
}

func (d *Dashboard) freezesPage(ctx context.Context, req request) (*page, error) {
	freezes, err := d.listFreezes(ctx, req, &towlinev1.ListFreezesRequest{
		Cluster: req.get("cluster"), Distribution: req.get("distribution"), PageSize: pageRows, PageToken: req.get("page"),
	})
	if err != nil {
		return nil, err
	}
	at := address{req.URL}
	return &page{
		Title: "Freezes", Section: "freezes", layout: "freezes",
		parts: []string{"head", "list"},
		data:  freezesView{at, freezes, at.pager(freezes.NextToken)},
	}, nil
}

type thawView struct {
	*towlinev1.Freeze
	Zone   *time.Location
	Thawed int32
	// Next is the page that the user came from.
	Next string
}

// thawPage shows what the end of a freeze would let go, and asks.
func (d *Dashboard) thawPage(ctx context.Context, req request) (*page, error) {
	name := req.PathValue("freeze")
	freeze, err := d.freezes.GetFreeze(ctx, &towlinev1.GetFreezeRequest{Name: name})
	if err != nil {
		return nil, err
	}
	resp, err := d.freezes.DeleteFreeze(ctx, &towlinev1.DeleteFreezeRequest{Name: name, ValidateOnly: true})
	if err != nil {
		return nil, err
	}
	return &page{
		Title: "End " + name, Section: "freezes", layout: "thaw",
		parts: []string{"question"},
		data:  thawView{freeze, time.UTC, resp.GetThawedCount(), localPath(req.get("next"))},
	}, nil
}

func (d *Dashboard) deleteFreeze(ctx context.Context, _ http.ResponseWriter, req request) error {
	_, err := d.freezes.DeleteFreeze(ctx, &towlinev1.DeleteFreezeRequest{Name: req.PathValue("freeze")})
	if status.Code(err) == codes.NotFound { // It has ended meanwhile, or the form was sent twice.
		return nil
	}
	return err
}
