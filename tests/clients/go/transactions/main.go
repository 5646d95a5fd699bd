// Command transactions is a transformer and a transactional writer on franz-go. ../../README.md describes them.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"guichet.dev/test-clients/secure"
)

var (
	arguments  = map[string]string{}
	background = context.Background()
)

func main() {
	for _, word := range os.Args[2:] {
		name, value, _ := strings.Cut(word, "=")
		arguments[name] = value
	}
	if err := map[string]func() error{"transform": transform, "write": write}[os.Args[1]](); err != nil {
		report("fatal", err)
	}
}

func number(text string) int {
	value, err := strconv.Atoi(text)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func milliseconds(text string) time.Duration {
	return time.Duration(number(text)) * time.Millisecond
}

// producerOptions translates the one setting that tests give, under its Java name.
func producerOptions(id string) []kgo.Opt {
	options := append(
		secure.Options(arguments["ca"], arguments["user"], arguments["password"], arguments["mechanism"]),
		kgo.SeedBrokers(strings.Split(arguments["bootstrap"], ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.TransactionalID(id),
		kgo.DefaultProduceTopic(arguments["to"]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// The default of 5 s would be most of a test's wait for a new leader.
		kgo.MetadataMinAge(250*time.Millisecond))
	for name, value := range arguments {
		switch {
		case name == "transaction.timeout.ms":
			options = append(options, kgo.TransactionTimeout(milliseconds(value)))
		case strings.Contains(name, "."):
			log.Fatalf("no translation for %s=%s", name, value)
		}
	}
	return options
}

func report(event string, fields ...any) {
	line := fmt.Sprintln(append([]any{event, time.Now().UnixMilli()}, fields...)...)
	fmt.Println(strings.ReplaceAll(strings.TrimSpace(line), "\n", " "))
}
