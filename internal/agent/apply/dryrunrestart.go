package apply

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
)

// withRestart adds to an object's outcome that it would be restarted, if a config that it uses would change.
// Configs come before workloads, so it learns of those on the way.
func (d *dryRun) withRestart(ctx context.Context, o *object, result outcome) outcome {
	isConfig := o.Key.Group == "" && (o.Key.Kind == "Secret" || o.Key.Kind == "ConfigMap")
	if isConfig && result.after != nil && decide.HasOtherData(result.before, result.after) {
		d.changedConfigs.Insert(o.Key)
	}
	isPatched := result.action == towlinev1.LiveAction_LIVE_ACTION_CHANGE
	isLeft := result.action == towlinev1.LiveAction_LIVE_ACTION_UNSPECIFIED
	if result.err != nil || result.restarts || !isPatched && !isLeft || d.entries[o.Key].GetUid() == "" {
		return result
	}
	for _, config := range o.wanted.Configs(o.Key.Namespace, d.wanted, d.entries) {
		if d.changedConfigs.Has(config.Key) {
			return d.restartedFor(ctx, o, config, result)
		}
	}
	return result
}

func (d *dryRun) restartedFor(ctx context.Context, o *object, config decide.Config, result outcome) outcome {
	live, err := d.get(ctx, o)
	if err != nil {
		return stopped(o.Key, decide.Classify(o.Key, err))
	}
	if live == nil || !decide.RestartReplacesPods(live) {
		return result
	}
	result.key = o.Key
	result.action = towlinev1.LiveAction_LIVE_ACTION_CHANGE
	result.restarts = true
	result.message = "it is restarted, since " + config.Key.String() + " changes"
	return result
}
