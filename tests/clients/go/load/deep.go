package main

import (
	"flag"
	"log"
	"math"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	probeEvery = 50 * time.Millisecond
	// The id of the jobs that a probe waits behind.
	ofTheBacklog = math.MaxUint64
)

var (
	jobTime = flag.Duration("job", 0, "probe: how long a worker takes for each job")
	probeBy = flag.String("probe", "priority", "probe: or tenant; what lets a probe pass the backlog")
)

// writeAll returns once the broker has confirmed as many records as the flag asks for.
func writeAll(client broker, next func() ([]byte, wishes)) {
	places := make(chan struct{}, 5*window)
	for n := range *records {
		places <- struct{}{}
		value, asked := next()
		client.send(n%*partitions, value, asked, func() { <-places })
	}
	until("every produce to be confirmed", func() bool { return len(places) == 0 })
}

// runSchedule writes jobs that fall due in random order, and times those of the first `duration`.
func runSchedule(client broker) result {
	var jobs tally
	var awaited atomic.Int64
	template, end := randomValue(), *after+*duration
	for index := range *workers {
		client.startWorker(index, func(value []byte) {
			id, late := stampOf(value)
			if late < 0 {
				log.Fatalf("a job came %v early", -late)
			}
			if id != ofTheBacklog && jobs.note(id, late) {
				awaited.Add(-1)
			}
		}, func(int) {})
	}
	writeAll(client, func() ([]byte, wishes) {
		asked, id := randomWishes(), uint64(ofTheBacklog)
		if asked.due.Sub(origin) < end {
			id = jobs.next()
			awaited.Add(1)
		}
		return stamped(template, id, asked.due.Sub(origin)), asked
	})
	if time.Since(origin) > *after {
		log.Fatalf("writing took %v, and the first jobs are overdue", time.Since(origin))
	}
	time.Sleep(*after - time.Since(origin))
	announceStart()
	time.Sleep(*duration)
	until("the jobs that are due", func() bool { return awaited.Load() == 0 })
	return jobs.summary((time.Since(origin) - *after).Seconds())
}

// runProbe keeps the workers busy with a backlog, and times jobs that should pass it.
func runProbe(client broker) result {
	var probes tally
	var done atomic.Int64
	template := randomValue()
	old := stamped(template, ofTheBacklog, 0)
	writeAll(client, func() ([]byte, wishes) { return old, randomWishes() })
	for index := range *workers {
		client.startWorker(index, func(value []byte) {
			if id, waited := stampOf(value); id != ofTheBacklog {
				probes.note(id, waited)
			}
			time.Sleep(*jobTime)
		}, func(count int) { done.Add(int64(count)) })
	}
	until("a job", func() bool { return done.Load() > 0 })
	time.Sleep(warmUp)
	announceStart()
	for n := range int(*duration / probeEvery) {
		asked := wishes{priority: "9"}
		if *probeBy == "tenant" {
			asked = wishes{tenant: "quiet" + strconv.Itoa(n)}
		}
		client.send(n%*partitions, stamped(template, probes.next(), time.Since(origin)), asked, func() {})
		time.Sleep(probeEvery)
	}
	until("every probe", probes.isComplete)
	return probes.summary(duration.Seconds())
}
