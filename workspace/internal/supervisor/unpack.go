package supervisor

import (
	"context"
	"io"
	"strings"

	"sbx/internal/proto/agentclient"
	"sbx/pkg/driver"
)

// extract gives the archive to the machine if that can take it, and otherwise to the agent.
func (s *supervisor) extract(client *agentclient.Client, dir string, archive io.Reader) error {
	if machine, ok := s.machine.(driver.Unpacker); ok {
		// Only the agent knows the default user. Given nothing to unpack, it
		// makes the directory, and hands it to that user if it is empty.
		if err := client.Unpack(s.ending, dir, strings.NewReader("")); err != nil {
			return err
		}
		if taken, err := s.offer(machine, dir, archive); taken || err != nil {
			return err
		}
	}
	return client.Unpack(s.ending, dir, archive)
}

func (s *supervisor) offer(machine driver.Unpacker, dir string, archive io.Reader) (taken bool, _ error) {
	select {
	case s.machineLock <- struct{}{}:
		defer func() { <-s.machineLock }()
	case <-s.ending.Done():
		return false, context.Cause(s.ending)
	}
	if !machine.CanUnpack(s.ending, dir) {
		return false, nil
	}
	return true, machine.Unpack(s.ending, dir, archive)
}
