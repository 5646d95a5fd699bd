// Bills each order, over the SQS API. ../README.md says how to run it.
import { GetQueueUrlCommand, SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

/**
 * Your work goes here. Delivery is at least once, so it must be safe to repeat.
 * @param {string} order
 */
async function bill(order) {
  if (!order.trim()) throw new Error("the order is blank");
  console.log("billed", order);
}

// Without an endpoint, the SDK would call Amazon.
const sqs = new SQSClient({ endpoint: process.env.AWS_ENDPOINT_URL_SQS ?? "http://127.0.0.1:9095" });
const { QueueUrl = "" } = await sqs.send(new GetQueueUrlCommand({ QueueName: "billing" }));

const consumer = Consumer.create({
  sqs,
  queueUrl: QueueUrl,
  batchSize: 10,
  // The heartbeat keeps a long job from other workers.
  visibilityTimeout: 30,
  heartbeatInterval: 10,
  // A job that throws comes back after so many seconds, until the group's limit makes it a dead letter.
  terminateVisibilityTimeout: 1,
  // On a signal, wait so long for the jobs in hand.
  pollingCompleteWaitTimeMs: 25_000,
  async handleMessage(message) {
    await bill(message.Body ?? "");
    return message; // This deletes it.
  },
});
consumer.on("processing_error", (error) => console.error("will try again:", error.message));
consumer.on("error", (error) => console.error("a call failed:", error.message));
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => consumer.stop());
consumer.start();
