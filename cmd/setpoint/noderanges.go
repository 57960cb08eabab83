package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/controllers/ipam"
)

// rangeFlags say which addresses the nodes get for their Pods.
type rangeFlags struct {
	allocate bool
	// These are not list flags, which would add up when they are repeated. Upstream takes the last.
	pods, services               string
	maskSize, maskIPv4, maskIPv6 int
}

func (f *rangeFlags) declare() *pflag.FlagSet {
	flags := newFlagSet("Node ranges")
	flags.BoolVar(&f.allocate, "allocate-node-cidrs", false, "give each node a part of --cluster-cidr")
	flags.StringVar(&f.pods, "cluster-cidr", "", "`range` of all Pods, or one of each family")
	flags.StringVar(&f.services, "service-cluster-ip-range", "", "`ranges` of the Services, which no node gets")
	number(flags, &f.maskSize, "node-cidr-mask-size", 0, 128, "prefix length of a node's part, in a cluster of one family")
	number(flags, &f.maskIPv4, "node-cidr-mask-size-ipv4", 0, 32, "the same for IPv4 (default 24)")
	number(flags, &f.maskIPv6, "node-cidr-mask-size-ipv6", 0, 128, "the same for IPv6 (default 64)")
	return flags
}

func parseRanges(flag, list string) (prefixes []netip.Prefix, err error) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("%s is no range: %w", flag, err)
		}
		prefixes = append(prefixes, prefix)
	}
	if len(prefixes) > 2 || len(prefixes) == 2 && prefixes[0].Addr().Is4() == prefixes[1].Addr().Is4() {
		return nil, fmt.Errorf("%s must be one range, or one of each family", flag)
	}
	return prefixes, nil
}

func (f *rangeFlags) options() (o ipam.NodeOptions, err error) {
	if !f.allocate {
		return o, nil
	}
	pods, err := parseRanges("--cluster-cidr", f.pods)
	switch {
	case err != nil:
		return o, err
	case len(pods) == 0:
		return o, errors.New("--allocate-node-cidrs needs --cluster-cidr")
	case len(pods) == 2 && f.maskSize != 0:
		return o, errors.New("--node-cidr-mask-size cannot fit both families: " +
			"give --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6")
	}
	masks := map[corev1.IPFamily]int{corev1.IPv4Protocol: f.maskIPv4, corev1.IPv6Protocol: f.maskIPv6}
	for _, cidr := range pods {
		family := clusternet.FamilyOf(cidr.Addr())
		size := cmp.Or(masks[family], f.maskSize, ipam.DefaultRange(family).MaskSize)
		if longest := min(cidr.Addr().BitLen(), cidr.Bits()+ipam.MaxNodeBits); size < cidr.Bits() || size > longest {
			return o, fmt.Errorf("a node's prefix length is %d: for %s it must be from %d to %d", size, cidr, cidr.Bits(), longest)
		}
		o.Ranges = append(o.Ranges, ipam.PodRange{ClusterCIDR: cidr, MaskSize: size})
	}
	o.Reserved, err = parseRanges("--service-cluster-ip-range", f.services)
	return o, err
}
