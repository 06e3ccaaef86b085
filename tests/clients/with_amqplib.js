const assert = require("node:assert/strict");
const amqp = require("amqplib");

const NAME = "interop-amqplib";
const BODIES = ["hello", "0123456789".repeat(30_000)];

async function main() {
  const connection = await amqp.connect(process.argv[2]);
  let channel = await connection.createConfirmChannel();
  await channel.assertExchange(NAME, "topic", { durable: false });
  await channel.assertQueue(NAME);
  await channel.purgeQueue(NAME);
  await channel.bindQueue(NAME, NAME, "a.*");

  for (const body of BODIES) channel.publish(NAME, "a.b", Buffer.from(body), { headers: { n: 7 } });
  await channel.waitForConfirms();

  await channel.prefetch(1);
  const received = [];
  await new Promise((resolve, reject) => {
    const take = (message) => {
      received.push([message.content.toString(), message.properties.headers.n]);
      channel.ack(message);
      if (received.length === BODIES.length) resolve();
    };
    channel.consume(NAME, take).catch(reject);
  });
  assert.deepEqual(received, BODIES.map((body) => [body, 7]));

  // With no listener, the channel's error would end the process.
  channel.on("error", () => {});
  await assert.rejects(channel.checkQueue("interop-missing"), { code: 404 });

  channel = await connection.createChannel();
  assert.equal((await channel.deleteQueue(NAME)).messageCount, 0);
  await channel.deleteExchange(NAME);
  await channel.close();
  await connection.close();
}

// Node would exit with 0 if the socket closed under a promise that never settles.
process.exitCode = 1;
main().then(() => (process.exitCode = 0));
