package apply

import (
	"context"
	"time"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/manifest"
)

// keyOfWorkload returns a workload's key, which is known without asking the cluster.
func (r *reconcile) keyOfWorkload(o *object) manifest.Key {
	return o.wanted.KeyIn(r.conditions.Hold, true)
}

// configsOf returns the Secrets and ConfigMaps whose change restarts a workload.
func (r *reconcile) configsOf(o *object) []decide.Config {
	return o.wanted.Configs(r.keyOfWorkload(o).Namespace, r.w.wanted, r.w.inventory.entries)
}

// readConfigs brings up to date what the workloads among some objects have on record of their configs.
// It reads a config only when that is new to a workload, has been written since, or could not be read.
func (r *reconcile) readConfigs(ctx context.Context, objects []*object) {
	inventory := r.w.inventory
	read := map[manifest.Key]decide.Live{}
	for _, o := range objects {
		entry := inventory.entries[r.keyOfWorkload(o)]
		if entry.GetUid() == "" {
			continue
		}
		configs := r.configsOf(o)
		if decide.DropUnusedConfigs(entry, configs) {
			inventory.unsaved = true
		}
		for _, config := range configs {
			isRetry := config.IsUnread(entry)
			if !config.NeedsRead(entry) && (!isRetry || !r.conditions.RetryDue) {
				r.next.retryIf(isRetry)
				continue
			}
			if _, isRead := read[config.Key]; !isRead {
				live, err := r.cluster.Get(ctx, kube.ConfigRef(config.Key))
				read[config.Key] = decide.Live{Object: live, Err: err}
			}
			if ctx.Err() != nil {
				return
			}
			failed := read[config.Key].Err != nil
			r.next.retryIf(failed)
			if !isRetry || !failed {
				decide.NoteConfig(entry, config, read[config.Key], time.Now())
				inventory.saveBeforeWriting()
			}
		}
	}
}

// restartWorkloads makes the restarts that are due among some objects.
func (r *reconcile) restartWorkloads(ctx context.Context, objects []*object) {
	r.readConfigs(ctx, objects)
	inventory := r.w.inventory
	var due []*object
	for _, o := range objects {
		if inventory.entries[o.Key].GetRestart() == "" {
			o.RestartProblem = nil
		} else if r.facts(o).MayRestart(r.configsOf(o)) {
			due = append(due, o)
		}
		r.next.retryIf(o.RestartProblem != nil)
	}
	if len(due) == 0 {
		return
	}
	// After a crash, a restart that is stored is made again with the same value, and so changes nothing.
	if err := r.w.save(ctx); err != nil {
		r.block(decide.Transient(err.Error()))
		return
	}
	inParallel(due, func(_ int, o *object) { o.RestartProblem = r.restart(ctx, o) })
	for _, o := range due {
		if o.RestartProblem != nil {
			r.next.retry = true
			continue
		}
		r.w.log.Info("restarted", "object", o.Key.String())
		inventory.setRestarted(o.Key)
	}
}

// restart patches a workload. The answer goes into the cache, so its health is about the new pods from then on.
func (r *reconcile) restart(ctx context.Context, o *object) *decide.Problem {
	patch, err := decide.RestartPatch(r.w.inventory.entries[o.Key])
	if err == nil {
		_, err = r.cluster.MergePatch(ctx, o.ref(), drift.RestartManager, patch)
	}
	if err != nil {
		return decide.Classify(o.Key, err)
	}
	return nil
}
