package dataset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// lockWait is far longer than the few renames for which the store is locked.
const lockWait = 10 * time.Second

var errLocked = errors.New("another process holds its lock")

// tryLock locks a folder against other processes, until it is closed or this one dies.
func tryLock(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return f, nil
	} else if errors.Is(err, syscall.EWOULDBLOCK) {
		err = errLocked
	}
	_ = f.Close() // It was only read.
	return nil, fmt.Errorf("lock %s: %w", dir, err)
}

// locked is whenLocked that gives up after lockWait.
func (s *Store) locked(ctx context.Context, change func() error) error {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	return s.whenLocked(ctx, change)
}

// whenLocked runs change while nobody else changes the names in the store, unless ctx ends first.
func (s *Store) whenLocked(ctx context.Context, change func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for {
		lock, err := tryLock(s.Dir)
		if err == nil {
			defer lock.Close()
			return change()
		} else if !errors.Is(err, errLocked) {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w: try again", err)
		}
	}
}
