package resource

import (
	"context"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/operation"
	"k8s.io/apimachinery/pkg/api/validate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func dropFromClaimStatus(at check.Field, status *resourcev1.ResourceClaimStatus) {
	check.Drop(at.Child("devices"), features.DRAResourceClaimDeviceStatus, &status.Devices)
	for i := range status.Devices {
		check.Drop(at.Child("devices").Index(i).Child("shareID"), features.DRAConsumableCapacity, &status.Devices[i].ShareID)
	}
	if status.Allocation == nil {
		return
	}
	check.Drop(at.Child("allocation", "allocationTimestamp"), features.DRADeviceBindingConditions, &status.Allocation.AllocationTimestamp)
	for i := range status.Allocation.Devices.Results {
		at, result := at.Child("allocation", "devices", "results").Index(i), &status.Allocation.Devices.Results[i]
		check.Drop(at.Child("adminAccess"), features.DRAAdminAccess, &result.AdminAccess)
		check.Drop(at.Child("bindingConditions"), features.DRADeviceBindingConditions, &result.BindingConditions)
		check.Drop(at.Child("bindingFailureConditions"), features.DRADeviceBindingConditions, &result.BindingFailureConditions)
		check.Drop(at.Child("shareID"), features.DRAConsumableCapacity, &result.ShareID)
		check.Drop(at.Child("consumedCapacity"), features.DRAConsumableCapacity, &result.ConsumedCapacity)
		check.Drop(at.Child("skipNodeOperations"), features.DRAOptionalNodeOperations, &result.SkipNodeOperations)
	}
}

// prepareClaimStatus forgets what drivers reported of the devices that a write deallocates.
func prepareClaimStatus(c, old *resourcev1.ResourceClaim) {
	metav1.ResetObjectMetaForStatus(c, old)
	before, now := allocatedDevices(old), allocatedDevices(c)
	c.Status.Devices = slices.DeleteFunc(c.Status.Devices, func(d resourcev1.AllocatedDeviceStatus) bool {
		return before[shareOf(d)] && !now[shareOf(d)]
	})
}

// A share is a device as one result of an allocation has it. Its ID is empty unless several claims can have the device.
type share struct {
	deviceID
	ShareID string `json:",omitempty"`
}

func shareOf(d resourcev1.AllocatedDeviceStatus) share {
	return share{deviceID{d.Driver, d.Pool, d.Device}, ptr.Deref(d.ShareID, "")}
}

func allocatedDevices(c *resourcev1.ResourceClaim) map[share]bool {
	allocated := map[share]bool{}
	if c.Status.Allocation != nil {
		for _, result := range c.Status.Allocation.Devices.Results {
			allocated[share{deviceID{result.Driver, result.Pool, result.Device}, string(ptr.Deref(result.ShareID, ""))}] = true
		}
	}
	return allocated
}

func validateClaimStatus(at check.Field, c, old *resourcev1.ResourceClaim) {
	at = at.Child("status")
	validateReservations(at.Child("reservedFor"), c, old)
	if allocation := c.Status.Allocation; allocation != nil && old.Status.Allocation != nil {
		check.Immutable(at.Child("allocation"), allocation, old.Status.Allocation)
	} else if allocation != nil {
		validateAllocation(at.Child("allocation"), allocation, &c.Spec)
	}
	allocated, seen := allocatedDevices(c), check.Unique[share]{}
	for at, device := range check.Each(at.Child("devices"), c.Status.Devices) {
		id := shareOf(device)
		id.validate(at)
		at.Add(validate.UUID(context.Background(), operation.Operation{}, at.Child("shareID").Path, device.ShareID, nil)...)
		at.Must(allocated[id], id, "must be an allocated device in the claim")
		seen.Add(at.Child("deviceID"), id)
		at.Child("conditions").MaxItems(len(device.Conditions), resourcev1.AllocatedDeviceStatusMaxConditions)
		at.Add(metavalidation.ValidateConditions(device.Conditions, at.Child("conditions").Path)...)
		if device.Data != nil && len(device.Data.Raw) > 0 {
			validateObject(at.Child("data"), device.Data.Raw, resourcev1.AllocatedDeviceStatusDataMaxLength)
		}
		check.IfSet(at.Child("networkData"), device.NetworkData, validateNetworkData)
	}
}

func validateReservations(at check.Field, c, old *resourcev1.ResourceClaim) {
	uids, added := check.Unique[string]{}, false
	for at, consumer := range atMost(at, c.Status.ReservedFor, resourcev1.ResourceClaimReservedForMaxSize) {
		at.Child("resource").Need(consumer.Resource)
		at.Child("name").Need(consumer.Name)
		at.Child("uid").Need(string(consumer.UID))
		uids.Add(at.Child("uid"), string(consumer.UID))
		added = added || !slices.Contains(old.Status.ReservedFor, consumer)
	}
	at.ForbidIf(len(c.Status.ReservedFor) > 0 && c.Status.Allocation == nil, "may not be specified when `allocation` is not set")
	at.ForbidIf(added && c.DeletionTimestamp != nil, "new entries may not be added while the claim is being deleted")
}

func validateAllocation(at check.Field, allocation *resourcev1.AllocationResult, spec *resourcev1.ResourceClaimSpec) {
	check.IfSet(at.Child("nodeSelector"), allocation.NodeSelector, podspec.ValidateNodeSelector)
	at, known := at.Child("devices"), requestNamesOf(spec)
	for at, result := range atMost(at.Child("results"), allocation.Devices.Results, resourcev1.AllocationResultsMaxSize) {
		known.validate(at.Child("request"), result.Request)
		deviceID{result.Driver, result.Pool, result.Device}.validate(at)
		at.Child("adminAccess").ForbidIf(ptr.Deref(result.AdminAccess, false) &&
			!slices.ContainsFunc(spec.Devices.Requests, wantsAdminAccess),
			"the claim does not ask for admin access")
		validateBindingConditions(at, result.BindingConditions, result.BindingFailureConditions)
		validateSkippedOperations(at.Child("skipNodeOperations"), result.SkipNodeOperations)
		at.Add(validate.UUID(context.Background(), operation.Operation{}, at.Child("shareID").Path, result.ShareID, nil)...)
	}
	// The classes and the claim may each bring a full list.
	for at, config := range atMost(at.Child("config"), allocation.Devices.Config, 2*resourcev1.DeviceConfigMaxSize) {
		check.NeedOneOf(at.Child("source"), config.Source,
			resourcev1.AllocationConfigSourceClaim, resourcev1.AllocationConfigSourceClass)
		known.validateAll(at.Child("requests"), config.Requests)
		validateConfiguration(at, config.DeviceConfiguration)
	}
}

func validateNetworkData(at check.Field, data *resourcev1.NetworkDeviceData) {
	at.Child("interfaceName").MaxBytes(len(data.InterfaceName), resourcev1.NetworkDeviceDataInterfaceNameMaxLength)
	at.Child("hardwareAddress").MaxBytes(len(data.HardwareAddress), resourcev1.NetworkDeviceDataHardwareAddressMaxLength)
	seen := check.Unique[string]{}
	for at, address := range atMost(at.Child("ips"), data.IPs, resourcev1.NetworkDeviceDataMaxIPs) {
		at.Add(validation.IsValidInterfaceAddress(at.Path, address)...)
		seen.Add(at, address)
	}
}
