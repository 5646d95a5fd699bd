<?php

// A Symfony Messenger worker, which sends the jobs between its turns. ../README.md describes it.

declare(strict_types=1);

use Psr\Container\ContainerInterface;
use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsTransportFactory;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageReceivedEvent;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\EventListener\SendFailedMessageForRetryListener;
use Symfony\Component\Messenger\Exception\TransportException;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Retry\MultiplierRetryStrategy;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Worker;
use Symfony\Contracts\HttpClient\Exception\ExceptionInterface as HttpException;
use Symfony\Contracts\Service\ServiceLocatorTrait;

require 'Symfony/Component/EventDispatcher/autoload.php';
require 'Symfony/Component/Messenger/Bridge/AmazonSqs/autoload.php';

final class Job
{
    public function __construct(public string $id, public string $action)
    {
    }
}

function report(string $event, string|int ...$fields): void
{
    echo strtr(implode(' ', [$event, (int) (microtime(true) * 1000), ...$fields]), "\n", ' '), "\n";
}

function locator(object $service): ContainerInterface
{
    return new class(['sqs' => fn () => $service]) implements ContainerInterface {
        use ServiceLocatorTrait;
    };
}

$options = [
    'access_key' => getenv('AWS_ACCESS_KEY_ID'),
    'secret_key' => getenv('AWS_SECRET_ACCESS_KEY'),
    'region' => getenv('AWS_REGION'),
    'visibility_timeout' => 5,
];
[$scheme, $address] = explode('://', getenv('AWS_ENDPOINT_URL_SQS'));
$dsn = "sqs://$address/$argv[2]".('http' === $scheme ? '?sslmode=disable' : '');
$transport = (new AmazonSqsTransportFactory())->createTransport($dsn, $options, new PhpSerializer());
$transport->setup();

$attempt = 0;
$handler = function (Job $job) use (&$attempt): void {
    report('got', $job->id, $attempt);
    if ('retry' === $job->action && 1 === $attempt) {
        throw new RuntimeException('a first try');
    }
    report('done', $job->id);
};
$bus = new MessageBus([new HandleMessageMiddleware(new HandlersLocator([Job::class => [$handler]]))]);

$events = new EventDispatcher();
$events->addSubscriber(new SendFailedMessageForRetryListener(locator($transport), locator(new MultiplierRetryStrategy())));
$events->addListener(WorkerMessageReceivedEvent::class, function (WorkerMessageReceivedEvent $event) use (&$attempt): void {
    $attempt = 1 + RedeliveryStamp::getRetryCountFromEnvelope($event->getEnvelope());
});
$events->addListener(WorkerRunningEvent::class, function (WorkerRunningEvent $event) use ($transport): void {
    while ($line = fgets(STDIN)) {
        $job = new Job(...explode(' ', trim($line)));
        try {
            $transport->send(new Envelope($job, 'delay' === $job->action ? [new DelayStamp(1000)] : []));
            report('sent', $job->id);
        } catch (TransportException|HttpException|AsyncAws\Core\Exception\Exception $error) {
            report('unsent', $job->id, $error->getMessage());
        }
    }
    if (feof(STDIN)) {
        $event->getWorker()->stop();
    }
});

stream_set_blocking(STDIN, false);
report('ready');
// A failed call ends a worker, and its supervisor starts another.
while (!feof(STDIN)) {
    try {
        (new Worker(['sqs' => $transport], $bus, $events))->run(['sleep' => 10_000]);
    } catch (TransportException|HttpException|AsyncAws\Core\Exception\Exception $error) {
        report('warning', $error->getMessage());
        usleep(200_000);
    }
}
