package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Bucket is a folder with some files in it, and the servers that belong to it.
type Bucket struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              BucketSpec   `json:"spec"`
	Status            BucketStatus `json:"status,omitzero"`
}

// BucketSpec is written by anyone who may create a Bucket. The controller has more rights than they do.
type BucketSpec struct {
	Replicas int32 `json:"replicas"`
	// Files holds the content of each file that the folder must have. Others in it are left alone.
	Files map[string]string `json:"files,omitempty"`
}

// BucketStatus is what the controller has seen.
type BucketStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Folder             string             `json:"folder,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// DeepCopyObject implements runtime.Object. controller-gen can write this too.
func (b *Bucket) DeepCopyObject() runtime.Object {
	copied := *b
	b.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.Files, copied.Status.Conditions = maps.Clone(b.Spec.Files), slices.Clone(b.Status.Conditions)
	return &copied
}
