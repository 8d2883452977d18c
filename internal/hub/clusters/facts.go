package clusters

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/validation"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/condition"
)

const maxURL = 256

// ReportFacts stores what an agent says about its cluster.
func (s *Service) ReportFacts(ctx context.Context, link agents.Link, facts *agentv1.Facts) error {
	return link.WriteCluster(ctx, s.db, func(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
		if err := s.setFacts(ctx, tx, cluster, facts); err != nil {
			return err
		}
		return save(ctx, tx, cluster)
	})
}

func (s *Service) setFacts(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, facts *agentv1.Facts) error {
	if facts.GetApiError() != "" {
		problem := agents.ClipMessage(explainAPIError(facts.GetApiError()))
		dateFacts(cluster, tx.Now)
		was := setCondition(tx, cluster, condition.Ready, condition.False, "APIUnreachable", problem)
		if was != condition.False {
			tx.Warn(about(cluster.GetName()), "NotReady", "the cluster's API does not answer: %s", problem)
		}
		return nil // The other facts stay as they were last known.
	}
	was := setCondition(tx, cluster, condition.Ready, condition.True, "APIAnswers", "the cluster's API answers")
	if was == condition.False {
		tx.Event(about(cluster.GetName()), "Ready", "the cluster's API answers again")
	}
	cluster.Status.FactsTime = nil
	copyFacts(cluster.GetStatus(), facts)
	if err := s.setSiteFreeze(ctx, tx, cluster, facts.GetSiteFreeze()); err != nil {
		return err
	}
	return s.detectLabels(ctx, tx, cluster)
}

// dateFacts notes until when a cluster's facts were current, if they have been so far.
func dateFacts(cluster *store.Cluster, until time.Time) {
	if cluster.GetStatus().GetFactsTime() == nil && condition.Of(cluster.Cluster, condition.Ready) == condition.True {
		cluster.Status.FactsTime = timestamppb.New(until)
	}
}

func copyFacts(to *towlinev1.ClusterStatus, facts *agentv1.Facts) {
	to.KubernetesVersion = agents.ClipField(facts.GetKubernetesVersion())
	to.ClusterId = agents.ClipField(facts.GetClusterId())
	to.NodeCount = facts.GetNodeCount()
	to.ReadyNodeCount = facts.GetReadyNodeCount()
	to.Capacity = facts.GetCapacity()
	to.Allocatable = facts.GetAllocatable()
	to.WorkerCapacity = facts.GetWorkerCapacity()
	to.WorkerAllocatable = facts.GetWorkerAllocatable()
	to.ApiEndpoint = webURL(facts.GetApiEndpoint())
	to.ConsoleUrl = webURL(facts.GetConsoleUrl())
	to.Vendor = agents.ClipField(facts.GetVendor())
	to.VendorVersion = agents.ClipField(facts.GetVendorVersion())
	to.Cloud = agents.ClipField(facts.GetCloud())
	to.Region = agents.ClipField(facts.GetRegion())
}

// webURL returns an address if it is safe to offer as a link, and otherwise nothing.
func webURL(address string) string {
	u, err := url.Parse(address)
	if err != nil || len(address) > maxURL || u.User != nil {
		return ""
	}
	if u.Scheme != "https" && u.Scheme != "http" {
		return ""
	}
	return address
}

// detectLabels writes vendor, cloud and region as labels, each the first time that it is known.
func (s *Service) detectLabels(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
	known := cluster.GetStatus()
	found := map[string]string{
		"towline.io/vendor": strings.ToLower(known.GetVendor()),
		"towline.io/cloud":  strings.ToLower(known.GetCloud()),
		"towline.io/region": known.GetRegion(),
	}
	maps.DeleteFunc(found, func(key, value string) bool {
		return value == "" || len(validation.IsValidLabelValue(value)) > 0 || slices.Contains(cluster.DetectedLabels, key)
	})
	if len(found) == 0 {
		return nil
	}
	cluster.DetectedLabels = slices.AppendSeq(cluster.DetectedLabels, maps.Keys(found))
	if err := s.AddMissingLabels(ctx, tx, cluster, found); err != nil {
		return err
	}
	return s.SaveAndReplan(ctx, tx, cluster)
}
