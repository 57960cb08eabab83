package simulated

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// Devices is the annotation that gives a node devices, as in "gpu.example.com=8,nic.example.com=2".
const Devices = behaviour.Prefix + "devices"

// deviceDriver does for the annotation Devices what a driver's installation would. It publishes a ResourceSlice for each
// driver, and makes a DeviceClass of the driver's name unless there is one.
func (s Settings) deviceDriver() control.Runner {
	driver := control.Controller[*corev1.Node]{
		Identity: identity("simulated-device-driver"),
		For:      kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return old.Annotations[Devices] != cur.Annotations[Devices] }),
		Uses: []control.Access{
			kinds.ResourceSlices.Read(control.Create, control.Update, control.Delete), kinds.DeviceClasses.Read(control.Create),
		},
		When: IsResponsive,
		Plan: planDevices,
	}
	if !s.serves(kinds.ResourceSlices.Resource) {
		driver.Uses, driver.Plan = nil, refuseDevices
	}
	return driver
}

const noDevicesHere = "the cluster has the feature DynamicResourceAllocation off"

func refuseDevices(_ control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	if node.Annotations[Devices] != "" {
		p.Warn(badAnnotation, behaviour.Ignored(Devices, noDevicesHere))
	}
	return p
}

func planDevices(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	counts, err := parseDevices(node.Annotations[Devices])
	if err != nil { // a typing error takes no devices away
		p.Warn(badAnnotation, behaviour.Ignored(Devices, err.Error()))
		return p
	}
	unpublished := maps.Clone(counts)
	for _, slice := range kinds.ResourceSlices.OwnedBy(v, node.UID) {
		count, wanted := unpublished[slice.Spec.Driver]
		switch {
		case slice.Labels[Label] != "true": // it is somebody else's
			continue
		case !wanted:
			p.Add(kinds.ResourceSlices.Delete(slice))
		case len(slice.Spec.Devices) != count:
			p.Add(kinds.ResourceSlices.Update(slice, func(slice *resourcev1.ResourceSlice) {
				slice.Spec.Devices = resizeDevices(slice.Spec.Devices, count)
				slice.Spec.Pool.Generation++
			}))
		}
		delete(unpublished, slice.Spec.Driver)
	}
	refused := control.Warning(badAnnotation, "Cannot publish the simulated devices: "+control.Cause)
	for _, driver := range slices.Sorted(maps.Keys(counts)) {
		if count, missing := unpublished[driver]; missing {
			p.Add(kinds.ResourceSlices.Create(sliceOf(node, driver, count)).
				Provided(control.Alive(kinds.Nodes.Ref(node))).OnFailure(refused))
		}
		if _, found := kinds.DeviceClasses.Get(v, "", driver); !found {
			p.Add(kinds.DeviceClasses.Create(classOf(driver)).OnFailure(refused))
		}
	}
	if len(p.Writes) > 0 {
		p.Why = "its devices are not published as its annotation asks"
	}
	return p
}

// parseDevices returns the number of devices by driver.
func parseDevices(list string) (map[string]int, error) {
	counts := map[string]int{}
	for entry := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		driver, number, _ := strings.Cut(entry, "=")
		driver = strings.TrimSpace(driver)
		count, err := strconv.Atoi(strings.TrimSpace(number))
		_, repeated := counts[driver]
		switch {
		case len(driver) > resourcev1.DriverNameMaxLength || len(validation.IsDNS1123Subdomain(driver)) > 0:
			return nil, fmt.Errorf("%.80q is not the name of a driver, as in gpu.example.com=8", driver)
		case err != nil || count < 0 || count > resourcev1.ResourceSliceMaxDevices:
			return nil, fmt.Errorf("%s needs a number of devices up to %d, as in %[1]s=8", driver, resourcev1.ResourceSliceMaxDevices)
		case repeated:
			return nil, fmt.Errorf("%s is named twice", driver)
		}
		counts[driver] = count
	}
	return counts, nil
}

// resizeDevices leaves the devices that stay as they are, with any attributes and taints that a user has given them.
func resizeDevices(devices []resourcev1.Device, count int) []resourcev1.Device {
	for index := 0; len(devices) < count; index++ {
		name := "device-" + strconv.Itoa(index)
		if !slices.ContainsFunc(devices, func(d resourcev1.Device) bool { return d.Name == name }) {
			devices = append(devices, resourcev1.Device{
				Name: name, Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"index": {IntValue: new(int64(index))}},
			})
		}
	}
	return devices[:count]
}

func sliceOf(node *corev1.Node, driver string, count int) *resourcev1.ResourceSlice {
	return &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: node.Name + "-" + driver + "-", Labels: map[string]string{Label: "true"},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)},
			},
		},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: driver, NodeName: &node.Name, Devices: resizeDevices(nil, count),
			Pool: resourcev1.ResourcePool{Name: node.Name, Generation: 1, ResourceSliceCount: 1},
		},
	}
}

func classOf(driver string) *resourcev1.DeviceClass {
	return &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{
			{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", driver)}},
		}},
	}
}

// prepareDevices reports whether each of the Pod's ResourceClaims is reserved for it.
func (s *simulation) prepareDevices() bool {
	prepared := true
	fail := func(cause string, claims ...control.Ref) {
		s.waitFor(control.Warning("FailedPrepareDynamicResources", "Failed to prepare dynamic resources: "+cause), claims...)
		prepared = false
	}
	if len(s.pod.Spec.ResourceClaims) == 0 && s.pod.Status.ExtendedResourceClaimStatus == nil {
		return true
	}
	if !s.node.settings.serves(kinds.ResourceClaims.Resource) {
		fail(noDevicesHere)
		return false
	}
	for i := range s.pod.Spec.ResourceClaims {
		entry := &s.pod.Spec.ResourceClaims[i]
		if _, _, err := claimhelper.Name(s.pod, entry); err != nil {
			fail(fmt.Sprintf("the ResourceClaim for %s is not created yet", entry.Name))
		}
	}
	for name, generated := range claimhelper.PodClaims(s.pod) {
		ref := control.Ref{Resource: kinds.ResourceClaims.Resource, Namespace: s.pod.Namespace, Name: name}
		switch claim, found := kinds.ResourceClaims.Get(s.view, s.pod.Namespace, name); {
		case !found:
			fail(fmt.Sprintf("ResourceClaim %s not found", name), ref)
		case generated && claimhelper.IsForPod(s.pod, claim, true) != nil:
			fail(fmt.Sprintf("ResourceClaim %s was not created for the Pod", name), ref)
		case !claimhelper.IsReservedForPod(s.pod, claim, true):
			fail(fmt.Sprintf("ResourceClaim %s is not reserved for the Pod", name), ref)
		}
	}
	return prepared
}
