package store

import (
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"
)

// GetList implements storage.Interface. All pages of a list show the revision of the first.
func (r *Resource) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	keys, err := r.checkKey(key, opts.Recursive)
	if err != nil {
		return err
	}
	exact, start, err := storage.ValidateListOptions(keys.key, r.Versioner(), opts)
	if err != nil {
		return err
	}
	snap, err := r.snapshotAt(keys, uint64(exact))
	if apierrors.IsResourceExpired(err) && start != "" {
		return expiredContinue(start, keys)
	}
	if err != nil {
		return err
	}
	if err := r.checkReached(opts.ResourceVersion, snap.revision); err != nil {
		return err
	}
	if r.config.ListsWhole && opts.ResourceVersion == "0" && start == "" {
		opts.Predicate.Limit = 0
	}
	p, err := r.readPage(ctx, snap, start, opts.Predicate)
	if err != nil {
		return err
	}
	if len(p.undecodable) > 0 {
		warning.AddWarning(ctx, "", fmt.Sprintf("this list leaves out %d stored value(s) that are no objects and can only be "+
			"deleted, such as %q", len(p.undecodable), p.undecodable[0]))
	}
	next, remaining, err := storage.PrepareContinueToken(
		p.lastKey, keys.key, int64(snap.revision), int64(len(p.items))+p.unread, p.unread > 0, opts)
	if err != nil {
		return err
	}
	if err := setItems(list, p.items); err != nil {
		return err
	}
	return r.Versioner().UpdateList(list, snap.revision, next, remaining)
}

// snapshotAt freezes a span at a revision, or at the latest for 0.
func (r *Resource) snapshotAt(keys span, revision uint64) (snapshot, error) {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	switch latest := r.store.revision; {
	case revision == 0:
		revision = latest
	case revision > latest:
		return snapshot{}, storage.NewTooLargeResourceVersionError(revision, latest, 1)
	case revision < r.table.floor:
		return snapshot{}, apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	return r.table.snapshot(keys, revision), nil
}

// expiredContinue offers a token that goes on from the same key at the latest revision.
func expiredContinue(start string, keys span) error {
	const latest = -1
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"List again from the start, or go on with the token in this response, which shows later changes.")
	token, err := storage.EncodeContinue(start, keys.key, latest)
	if err != nil {
		return err
	}
	expired.ErrStatus.Continue = token
	return expired
}

type page struct {
	items   []runtime.Object
	lastKey string
	unread  int64 // records after lastKey; under a selector only "none" or "some"
	// undecodable has the keys of the values that were left out.
	undecodable []string
}

func (r *Resource) readPage(ctx context.Context, snap snapshot, start string, wanted storage.SelectionPredicate) (page, error) {
	var p page
	counted := wanted.Empty()
	for rec := range snap.from(start) {
		if wanted.Limit > 0 && int64(len(p.items)) == wanted.Limit {
			p.unread++
			if counted {
				continue
			}
			break
		}
		if ctx.Err() != nil {
			return page{}, storage.NewTimeoutError(rec.key, "the list did not finish in time")
		}
		obj, err := r.match(rec, wanted)
		if storage.IsCorruptObject(err) {
			p.undecodable = append(p.undecodable, rec.key)
		} else if err != nil {
			return page{}, err
		}
		p.lastKey = rec.key
		if obj != nil {
			p.items = append(p.items, r.toOwned(obj))
		}
	}
	return p, nil
}

// match returns a view of the record's object if there is one and it is wanted, or else nil.
func (r *Resource) match(rec *record, wanted storage.SelectionPredicate) (runtime.Object, error) {
	if rec == nil {
		return nil, nil
	}
	obj, err := r.view(rec)
	if err != nil {
		return nil, err
	}
	if ok, err := selects(wanted, obj); !ok {
		return nil, err
	}
	return obj, nil
}

// selects spares a selector of labels alone the gathering of all fields.
func selects(wanted storage.SelectionPredicate, obj runtime.Object) (bool, error) {
	if wanted.Label != nil && !wanted.Label.Matches(labels.Set(obj.(metav1.Object).GetLabels())) {
		return false, nil
	}
	wanted.Label = labels.Everything()
	if wanted.Empty() {
		return true, nil
	}
	return wanted.Matches(obj)
}

func setItems(list runtime.Object, items []runtime.Object) error {
	field, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	slice := reflect.ValueOf(field).Elem()
	slice.Set(reflect.MakeSlice(slice.Type(), len(items), len(items)))
	for i, item := range items {
		slice.Index(i).Set(reflect.ValueOf(item).Elem())
	}
	return nil
}
