package main

import (
	"crypto/rand"
	"encoding/binary"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// At full speed, so many jobs are between the producer and their acknowledgement.
	window = 2000
	// Longer than the slowest peer's failover.
	patience = 90 * time.Second
	// Lets every worker get its assignment and every connection open.
	warmUp = 2 * time.Second
)

// tally knows which jobs have arrived, and how long after they were meant to be sent.
type tally struct {
	sync.Mutex
	arrived    []bool
	count      int64
	duplicates int64
	latencies  []time.Duration
}

func (t *tally) next() uint64 {
	t.Lock()
	defer t.Unlock()
	t.arrived = append(t.arrived, false)
	return uint64(len(t.arrived) - 1)
}

// note returns whether the job is new.
func (t *tally) note(id uint64, latency time.Duration) bool {
	t.Lock()
	defer t.Unlock()
	if t.arrived[id] {
		t.duplicates++
		return false
	}
	t.arrived[id] = true
	t.count++
	t.latencies = append(t.latencies, latency)
	return true
}

func (t *tally) isComplete() bool {
	t.Lock()
	defer t.Unlock()
	return t.count == int64(len(t.arrived))
}

func (t *tally) summary(seconds float64) result {
	t.Lock()
	defer t.Unlock()
	slices.Sort(t.latencies)
	percentile := func(percent int) float64 {
		return t.latencies[(len(t.latencies)-1)*percent/100].Seconds() * 1000
	}
	return result{t.count, seconds, t.duplicates, percentile(50), percentile(99), percentile(100)}
}

// stamped is a copy of the value that begins with an id, and the time at which the job is due.
func stamped(value []byte, id uint64, due time.Duration) []byte {
	value = slices.Clone(value)
	binary.LittleEndian.PutUint64(value, id)
	binary.LittleEndian.PutUint64(value[8:], uint64(due))
	return value
}

// stampOf returns the job's id, and how long ago it was due.
func stampOf(value []byte) (uint64, time.Duration) {
	return binary.LittleEndian.Uint64(value), time.Since(origin) - time.Duration(binary.LittleEndian.Uint64(value[8:]))
}

func randomValue() []byte {
	value := make([]byte, *size)
	must(rand.Read(value))
	return value
}

func until(what string, isDone func() bool) {
	for deadline := time.Now().Add(patience); !isDone(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			log.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func runJobs(client broker) result {
	var jobs tally
	var unconfirmed, unsettled atomic.Int64
	template := randomValue()
	places := make(chan struct{}, window)
	for index := range *workers {
		fresh := 0
		received := func(value []byte) {
			unsettled.Add(1)
			if jobs.note(stampOf(value)) {
				fresh++
			}
		}
		client.startWorker(index, received, func(count int) {
			for ; fresh > 0 && *rate == 0; fresh-- {
				<-places
			}
			unsettled.Add(-int64(count))
		})
	}
	feed := func(length time.Duration) {
		start := time.Since(origin)
		for n := 0; ; n++ {
			due := time.Since(origin)
			if *rate > 0 {
				due = start + time.Duration(n)*time.Second/time.Duration(*rate)
			}
			if due-start >= length {
				break
			}
			if *rate > 0 {
				time.Sleep(due - time.Since(origin))
			} else {
				places <- struct{}{}
			}
			value := stamped(template, jobs.next(), due)
			unconfirmed.Add(1)
			client.send(n%*partitions, value, randomWishes(), func() { unconfirmed.Add(-1) })
		}
		until("every produce to be confirmed", func() bool { return unconfirmed.Load() == 0 })
		until("every job to arrive", jobs.isComplete)
		until("every acknowledgement", func() bool { return unsettled.Load() == 0 })
	}

	feed(warmUp)
	jobs.Lock()
	before := jobs.count
	jobs.duplicates, jobs.latencies = 0, nil
	jobs.Unlock()
	announceStart()
	started := time.Now()
	feed(*duration)
	seconds := time.Since(started).Seconds()

	outcome := jobs.summary(seconds)
	outcome.Records -= before
	return outcome
}
