package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

// An Encryption is what upstream's EncryptionConfiguration says. Values at rest are just as upstream's in etcd.
type Encryption struct {
	// Transformers has one for every resource, which leaves the values of most as they are.
	Transformers value.ResourceTransformers
	// Rules are the resources and wildcards that the configuration names.
	Rules []schema.GroupResource
}

// portablePrefix is etcd's usual prefix. Some providers bind a value to its whole key, and files and backups use this
// prefix for that, so that they can be restored anywhere.
const portablePrefix = "/registry"

// secretsResource also decides on the cluster's own keys, since whoever has those can read every Secret.
var secretsResource = schema.GroupResource{Resource: "secrets"}

// IsEncrypted reports whether a stored value is. No object and no key begins in this way.
func IsEncrypted(data []byte) bool { return bytes.HasPrefix(data, []byte("k8s:enc:")) }

// A DecryptError says that no configured key fits a value.
type DecryptError struct {
	Key string
	// With names the provider and its key, as in "aescbc:v1:key1".
	With       string
	Configured bool
}

func (e *DecryptError) Error() string {
	what := fmt.Sprintf("%s is encrypted (%.100q)", e.Key, e.With)
	if !e.Configured {
		return what + ": give --encryption-provider-config with that key"
	}
	if strings.HasPrefix(e.With, "kms:") {
		return what + ", and that plugin is not in --encryption-provider-config, does not answer, or has lost the key"
	}
	return what + ", and no key of --encryption-provider-config decrypts it: put that key back into the file"
}

// resourceOf returns the resource that a prefix stands for. That of most built-in kinds does not tell their group, so
// the result is empty, and the table learns its name when it is opened.
func resourceOf(prefix string) schema.GroupResource {
	if prefix == secretPrefix || prefix == secretsPrefix {
		return secretsResource
	}
	group, resource, _ := strings.Cut(strings.Trim(prefix, "/"), "/")
	if !strings.Contains(group, ".") {
		return schema.GroupResource{}
	}
	resource, _, _ = strings.Cut(resource, ".") // A custom resource that is named like a built-in one has a suffix.
	return schema.GroupResource{Group: group, Resource: resource}
}

func (e *Encryption) encrypt(ctx context.Context, resource schema.GroupResource, wholeKey string, data []byte) ([]byte, error) {
	if e == nil || !isPlausible(data) { // What is no object could not be told from the result of a wrong key.
		return data, nil
	}
	result, err := e.Transformers.TransformerForResource(resource).TransformToStorage(ctx, data, value.DefaultContext(wholeKey))
	if err != nil {
		return nil, apierrors.NewInternalError(fmt.Errorf("cannot encrypt %s: %w", wholeKey, err))
	}
	return result, nil
}

// decrypt tries the keys of every rule, since values are loaded before it is known which resource they belong to.
func (e *Encryption) decrypt(ctx context.Context, keyPrefix, key string, data []byte) ([]byte, *DecryptError) {
	if e != nil {
		likely := resourceOf(prefixOf(key))
		if likely.Empty() {
			likely.Resource = strings.Trim(prefixOf(key), "/")
		}
		for _, prefix := range slices.Compact([]string{keyPrefix, portablePrefix}) {
			for _, resource := range append([]schema.GroupResource{likely}, e.Rules...) {
				transformer := e.Transformers.TransformerForResource(resource)
				plain, _, err := transformer.TransformFromStorage(ctx, data, value.DefaultContext(prefix+key))
				if err == nil && isPlausible(plain) {
					return plain, nil
				}
			}
		}
	}
	parts := strings.SplitN(string(data), ":", 6) // k8s, enc, provider, version, key, ciphertext
	return nil, &DecryptError{key, strings.Join(parts[2:max(2, len(parts)-1)], ":"), e != nil}
}

// isPlausible tells an object or a key from noise. AES-CBC checks only the padding, which about one wrong key in 256
// passes.
func isPlausible(plain []byte) bool {
	return slices.ContainsFunc([]string{"k8s\x00", `{"`, "\xd9\xd9\xf7", "-----BEGIN "}, // protobuf, JSON, CBOR and PEM
		func(start string) bool { return bytes.HasPrefix(plain, []byte(start)) })
}

// EncryptKey returns one of the cluster's own keys as a backup holds it. The receiver may be nil.
func (e *Encryption) EncryptKey(ctx context.Context, name string, text []byte) ([]byte, error) {
	return e.encrypt(ctx, secretsResource, portablePrefix+secretPrefix+name, text)
}

// DecryptKey undoes EncryptKey. The receiver may be nil.
func (e *Encryption) DecryptKey(ctx context.Context, name string, text []byte) ([]byte, error) {
	if !IsEncrypted(text) {
		return text, nil
	}
	plain, err := e.decrypt(ctx, portablePrefix, secretPrefix+name, text)
	if err != nil {
		err.Key = name
		return nil, err
	}
	return plain, nil
}

// encryptsWrites is false in memory, where no value is at rest.
func (s *Store) encryptsWrites() bool { return s.encryption != nil && (s.disk != nil || s.IsShared()) }

// encrypt replaces a write's data, if its resource is to be encrypted.
func (s *Store) encrypt(ctx context.Context, resource schema.GroupResource, w *write) error {
	if !s.encryptsWrites() || resource.Empty() { // No wildcard covers what the API does not serve.
		return nil
	}
	data, err := s.encryption.encrypt(ctx, resource, s.keyPrefix+w.key, w.data)
	if IsEncrypted(data) {
		w.data, w.cur.ciphertext = data, string(data)
	}
	return err
}

// decrypt completes a record that has just been read. A plain one is taken whatever the configuration says.
func (s *Store) decrypt(ctx context.Context, rec *record) *DecryptError {
	if !IsEncrypted(rec.data) {
		return nil
	}
	plain, err := s.encryption.decrypt(ctx, s.keyPrefix, rec.key, rec.data)
	if err == nil {
		rec.ciphertext, rec.data = string(rec.data), plain
	}
	return err
}

func (s *Store) decryptAll(ctx context.Context, records []*record) error {
	for _, rec := range records {
		if err := s.decrypt(ctx, rec); err != nil {
			return err
		}
	}
	return nil
}

// portable returns a record's value for a backup.
func (s *Store) portable(t frozenTable, rec *record) ([]byte, error) {
	if t.name.Empty() && rec.ciphertext != "" {
		return rec.atRest(), nil
	}
	plain, err := t.plaintext(rec)
	if err != nil || t.name.Empty() {
		return plain, err
	}
	return s.encryption.encrypt(context.Background(), t.name, portablePrefix+rec.key, plain)
}

// rewritesAtOnce lets the writes of Reencrypt share commits.
const rewritesAtOnce = 64

// Reencrypt rewrites each value that is not stored as a write would now store it: plain, or under a key that is no
// longer the first. Afterwards the files hold no trace of the old values. It must come after the built-in resources
// have been opened, and it returns how many values it has rewritten.
func (s *Store) Reencrypt(ctx context.Context) (int, error) {
	if !s.encryptsWrites() {
		return 0, nil
	}
	var rewritten atomic.Int64
	var writes errgroup.Group
	writes.SetLimit(rewritesAtOnce)
	_, tables := s.freeze()
	for _, t := range tables {
		if t.name.Empty() {
			continue
		}
		for rec := range t.from("") {
			if s.isStale(ctx, t, rec) {
				writes.Go(func() error { rewritten.Add(1); return s.rewrite(ctx, t, rec) })
			}
		}
	}
	err := writes.Wait()
	// A crash leaves old values in the files even if no object needs rewriting, such as those of deleted Secrets.
	if err == nil && s.disk != nil && (rewritten.Load() > 0 || s.disk.crashed) {
		err = s.eraseOldValues()
	}
	return int(rewritten.Load()), err
}

func (s *Store) eraseOldValues() error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if err := s.disk.begin(); err != nil {
		return err
	}
	s.disk.awaitCompaction()
	return s.disk.compactNow()
}

func (s *Store) isStale(ctx context.Context, t frozenTable, rec *record) bool {
	if rec.droppedBytes == 0 && !isPlausible(rec.data) {
		return false
	}
	// The empty ciphertext of a plain value stands for it, since the providers go by a value's prefix.
	_, stale, err := s.encryption.Transformers.TransformerForResource(t.name).
		TransformFromStorage(ctx, []byte(rec.ciphertext), value.DefaultContext(s.keyPrefix+rec.key))
	return stale || err != nil
}

func (s *Store) rewrite(ctx context.Context, t frozenTable, old *record) error {
	plain, err := t.plaintext(old)
	if err != nil {
		return err
	}
	s.mu.RLock()
	table := s.tables[t.prefix]
	complete := table.complete
	s.mu.RUnlock()
	rec := &record{key: old.key, expires: old.expires, data: plain}
	w := &write{table: table, change: change{key: old.key, old: old, cur: rec}, data: plain}
	if err := s.encrypt(ctx, t.name, w); err != nil {
		return err
	}
	if s.IsShared() {
		err = s.mirror.commit(ctx, w)
	} else {
		if complete != nil {
			complete(rec, old)
		}
		err = s.propose(w)
	}
	if errors.Is(err, errStale) { // Somebody else has written it meanwhile.
		return nil
	}
	return err
}
