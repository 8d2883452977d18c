package health

import (
	"cmp"
	"encoding/json"
	"strings"
)

// This file has the built-in kinds that run no pods.

func ofService(o object) Health {
	if o.text("spec", "type") != "LoadBalancer" || hasAddress(o) || o.has("spec", "externalIPs") {
		return Healthy("")
	}
	return heldUp(&Cause{Reason: "NoAddress", Message: "no load balancer has given it an address"}).withEvents()
}

// ofIngress waits only a short while, since some controllers serve an Ingress and never give it an address.
func ofIngress(o object) Health {
	if hasAddress(o) {
		return Healthy("")
	}
	return awaitingStatus(o, "no controller has given it an address yet")
}

func hasAddress(o object) bool { return o.has("status", "loadBalancer", "ingress") }

func ofClaim(o object) Health {
	switch o.text("status", "phase") {
	case "Bound":
		return ofBoundClaim(o)
	case "Lost":
		return failed("its volume " + o.text("spec", "volumeName") + " is lost")
	}
	h := progressing("it is not bound to a volume yet").withEvents()
	// The scheduler names a node once a pod needs the claim.
	if o.annotation("volume.kubernetes.io/selected-node") == "" && !o.has("spec", "volumeName") {
		h.StorageClass = cmp.Or(o.annotation("volume.beta.kubernetes.io/storage-class"), o.text("spec", "storageClassName"))
	}
	return h
}

// ofBoundClaim waits for no resize, since one may need the pod to be restarted.
func ofBoundClaim(o object) Health {
	if resize := o.text("status", "allocatedResourceStatuses", "storage"); strings.HasSuffix(resize, "Infeasible") {
		return failed("its volume cannot be given the size that it asks for").withEvents()
	}
	return Healthy("")
}

func ofVolume(o object) Health {
	if o.text("status", "phase") == "Failed" {
		return failed(joinParts("it could not be reclaimed", o.text("status", "message")))
	}
	return Healthy("")
}

// ofBudget does not mind a budget that allows no disruption, which is a budget at work.
func ofBudget(o object) Health {
	if allowed := o.condition("DisruptionAllowed"); allowed.reason == "SyncFailed" {
		return heldUp(allowed.cause())
	}
	return Healthy("")
}

func ofAutoscaler(o object) Health {
	conditions := autoscalerConditions(o)
	if len(conditions) == 0 {
		return awaitingStatus(o, "its controller has yet to give it a status")
	}
	for _, c := range conditions {
		isNeeded := c.kind == "AbleToScale" || c.kind == "ScalingActive"
		// Scaling is disabled while somebody has scaled the target to zero.
		if isNeeded && c.isFalse() && c.reason != "ScalingDisabled" {
			return heldUp(c.cause())
		}
	}
	return Healthy("")
}

// autoscalerConditions also reads those of autoscaling/v1, which has them in an annotation.
func autoscalerConditions(o object) []condition {
	var list []any
	if json.Unmarshal([]byte(o.annotation("autoscaling.alpha.kubernetes.io/conditions")), &list) != nil {
		return o.conditions()
	}
	return object{"status": map[string]any{"conditions": list}}.conditions()
}

func ofAPIService(o object) Health {
	switch available := o.condition("Available"); {
	case available.isTrue():
		return Healthy("")
	case available.isFalse():
		return heldUp(available.cause())
	}
	return progressing("the API server has yet to reach its service")
}

func ofCRD(o object) Health {
	if names := o.condition("NamesAccepted"); names.isFalse() {
		return failed(names.String())
	}
	if !o.condition("Established").isTrue() {
		return progressing("its kind is not served yet")
	}
	return Healthy("")
}

// ofSigningRequest does not wait for an approval, which is somebody's to give or not.
func ofSigningRequest(o object) Health {
	for _, c := range o.conditions() {
		if (c.kind == "Denied" || c.kind == "Failed") && c.isTrue() {
			return failed(c.String())
		}
	}
	return Healthy("")
}

func ofFlowSchema(o object) Health {
	if dangling := o.condition("Dangling"); dangling.isTrue() {
		return heldUp(newCause(dangling.kind, dangling.message))
	}
	return Healthy("")
}
