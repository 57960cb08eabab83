package history

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/setpoint/setpoint/internal/base/backoff"
)

// Hash returns the hash of a template for use in names and labels. Each collision count gives another hash.
func Hash(template *corev1.PodTemplateSpec, collisions int32) string {
	hash := fnv.New32a()
	hash.Write(fmt.Append(mustMarshal(template), collisions))
	return rand.SafeEncodeString(strconv.FormatUint(uint64(hash.Sum32()), 10))
}

// Name joins an owner's name and a hash, and shortens the former to stay within maxLength.
func Name(owner, hash string, maxLength int) string {
	room := maxLength - len("-"+hash)
	return strings.TrimSuffix(owner[:min(len(owner), room)], ".") + "-" + hash
}

// CollisionBackOff returns how long to wait, after a name was taken, before raising the collision count. Real hashes do
// not collide again and again. If names do, a webhook is changing each new object so that its owner does not recognise
// it, and nothing else would slow that loop.
func CollisionBackOff(collisions int32) time.Duration {
	const free, limit = 3, time.Second << 16
	if collisions < free {
		return 0
	}
	return backoff.Delay(time.Second, limit, int(collisions-free))
}

func mustMarshal[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // the server has stored it
	}
	return encoded
}
