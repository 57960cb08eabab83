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
)

// Hash tells templates apart in names and labels. Each count of collisions gives another.
func Hash(template *corev1.PodTemplateSpec, collisions int32) string {
	hash := fnv.New32a()
	hash.Write(fmt.Append(mustMarshal(template), collisions))
	return rand.SafeEncodeString(strconv.FormatUint(uint64(hash.Sum32()), 10))
}

// Name joins an owner's name and a hash, and shortens the former to keep within longest.
func Name(owner, hash string, longest int) string {
	room := longest - len("-"+hash)
	return strings.TrimSuffix(owner[:min(len(owner), room)], ".") + "-" + hash
}

// CollisionPause is how long a taken name is waited out. Hashes do not collide again and again: if names
// do, a webhook is spoiling each new object, and nothing else would slow the series.
func CollisionPause(collisions int32) time.Duration {
	const free, longest = 3, 16
	if collisions < free {
		return 0
	}
	return time.Second << min(collisions-free, longest)
}

func mustMarshal[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // the server has stored it
	}
	return encoded
}
