package placement

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"sbx/cmd/sbx/internal/cluster"
)

// Rank gives the live nodes in an order that depends on the key alone, so that routers that
// never speak to each other meet at the first. A node that comes or goes moves only its own keys.
func Rank(nodes []cluster.Node, key string) (names []string) {
	weights := make(map[string]uint64, len(nodes))
	for _, n := range nodes {
		if n.Live {
			names, weights[n.Name] = append(names, n.Name), weight(key, n.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(weights[a], weights[b]) })
	return names
}

func compareFor(key, a, b string) int { return cmp.Compare(weight(key, a), weight(key, b)) }

func weight(key, node string) uint64 {
	sum := sha256.Sum256([]byte(node + "\x00" + key))
	return binary.BigEndian.Uint64(sum[:])
}
