package plan

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

// Short names for the states of a delivery.
const (
	deliveryWaiting     = towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	deliveryApplying    = towlinev1.DeliveryState_DELIVERY_STATE_APPLYING
	deliveryProgressing = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING
	deliveryHealthy     = towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
	deliveryDrifted     = towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED
	deliveryFailed      = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
	deliveryRemoving    = towlinev1.DeliveryState_DELIVERY_STATE_REMOVING
	deliveryHeld        = towlinev1.DeliveryState_DELIVERY_STATE_HELD
)

// Short names for the states of a rollout.
const (
	rolloutProgressing    = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING
	rolloutPaused         = towlinev1.RolloutState_ROLLOUT_STATE_PAUSED
	rolloutFailed         = towlinev1.RolloutState_ROLLOUT_STATE_FAILED
	rolloutComplete       = towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE
	rolloutRollingBack    = towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK
	rolloutRolledBack     = towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK
	rolloutRollbackFailed = towlinev1.RolloutState_ROLLOUT_STATE_ROLLBACK_FAILED
)
