package payload

import "slices"

// Commands gives the command lines that may run sbx with args in a guest. The host cannot
// tell which will: the first is for a static binary, and the second for one with a loader.
func Commands(args ...string) (lines [][]string) {
	for _, dynamic := range []bool{false, true} {
		program := argv(dynamic)
		lines = append(lines, slices.Concat(program[:len(program)-1], args))
	}
	return lines
}
