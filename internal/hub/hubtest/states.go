package hubtest

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

// Short names for the states of a delivery.
const (
	Waiting     = towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	Applying    = towlinev1.DeliveryState_DELIVERY_STATE_APPLYING
	Progressing = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING
	Healthy     = towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
	Drifted     = towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED
	Failed      = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
	Removing    = towlinev1.DeliveryState_DELIVERY_STATE_REMOVING
	Held        = towlinev1.DeliveryState_DELIVERY_STATE_HELD
)
