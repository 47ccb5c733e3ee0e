import assert from 'node:assert/strict'
import { test } from 'node:test'
import { current, e2b, eventually, notRunning, refuses, sandboxFor, visit } from './sdk.mjs'

const { Sandbox } = e2b
e2b.ConnectionConfig.setIntegration('llm-sandbox-tests/1')
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const between = (value, low, high) => assert.ok(low < value && value <= high, `${value} is not in ${low}..${high}`)
const idsOf = async (options) => (await Sandbox.list(options).nextItems()).map((each) => each.sandboxId)

test('a sandbox has what it was asked for, until it is killed', async () => {
  const metadata = { 'user id': 'ä&b=100%+' }
  const sandbox = await Sandbox.create({ metadata, envs: { GREETING: 'hello' } })
  const info = await sandbox.getInfo()
  assert.deepEqual(
    [info.sandboxId, info.templateId, info.state, info.metadata, info.cpuCount, info.memoryMB, info.lifecycle],
    [sandbox.sandboxId, 'base', 'running', metadata, 1, 2048, { onTimeout: 'kill', autoResume: false }],
  )
  assert.equal(info.endAt - info.startedAt, 300_000)
  assert.deepEqual(await Sandbox.getFullInfo(sandbox.sandboxId), info)
  const again = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 600_000 })
  assert.equal((await again.commands.run('echo $GREETING')).stdout, 'hello\n')
  await sandbox.connect({ timeoutMs: 1000 })
  between(await secondsLeft(sandbox), 500, 600)
  await sandbox.setTimeout(200_000)
  between(await secondsLeft(sandbox), 100, 200)

  const busy = await sandbox.commands.run('while :; do :; done', { background: true })
  const [sample] = await eventually(async () => ((samples) => samples[0].cpuUsedPct > 0 && samples)(await sandbox.getMetrics()))
  between(sample.memUsed, 0, sample.memTotal)
  assert.deepEqual([sample.memTotal, sample.diskTotal], [2048 * 2 ** 20, 4096 * 2 ** 20])
  assert.deepEqual(await sandbox.getMetrics({ end: new Date(Date.now() - 60_000) }), [])

  assert.equal(await sandbox.isRunning(), true)
  assert.equal(await sandbox.kill(), true)
  await refuses(busy.wait(), notRunning)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal(await sandbox.kill(), false)
  assert.equal(await Sandbox.kill('no-such-id'), false)
  await refuses(sandbox.commands.run('true'), notRunning)
  await refuses(sandbox.files.read('a'), notRunning)
  for (const call of ['getInfo', 'getMetrics', 'connect', 'pause', 'createSnapshot', 'fork']) await refuses(sandbox[call](), 'SandboxNotFoundError')
  await refuses(sandbox.setTimeout(1000), 'SandboxNotFoundError')
  await refuses(sandbox.updateNetwork({}), 'SandboxNotFoundError')
})

test('a sandbox ends at its timeout', async (t) => {
  const sandbox = await sandboxFor(t, { timeoutMs: 1000 })
  await eventually(async () => !(await sandbox.isRunning()))
  await refuses(sandbox.getInfo(), 'SandboxNotFoundError')
})

test('a list has filters, an order and pages', async (t) => {
  const made = []
  for (const kind of ['a b', 'ü=&%+', 'a b']) made.push((await sandboxFor(t, { metadata: { 'the kind': kind } })).sandboxId)
  assert.deepEqual(await idsOf(), made.toReversed())
  assert.deepEqual(await idsOf({ query: { metadata: { 'the kind': 'a b' } } }), [made[2], made[0]])
  assert.deepEqual(await idsOf({ query: { metadata: { 'the kind': 'ü=&%+' }, state: ['running', 'paused'] } }), [made[1]])
  assert.deepEqual(await idsOf({ query: { state: ['paused'] } }), [])
  const pages = []
  for (const list = Sandbox.list({ limit: 2 }); list.hasNext; ) pages.push((await list.nextItems()).map((each) => each.sandboxId))
  assert.deepEqual(pages, [[made[2], made[1]], [made[0]]])
  if (current) {
    assert.deepEqual(await idsOf({ order: 'asc', query: { template: 'base' } }), made)
    assert.deepEqual(await idsOf({ query: { template: 'other' } }), [])
    assert.deepEqual(await idsOf({ query: { startedAfter: (await Sandbox.getInfo(made[1])).startedAt } }), [made[2], made[1]])
    const twice = await Promise.all([1, 2].map(() => sandboxFor(t, { idempotencyKey: 'k' })))
    assert.equal(twice[0].sandboxId, twice[1].sandboxId)
    await refuses(Sandbox.create({ idempotencyKey: 'k', network: { allowPublicTraffic: false } }), 'SandboxError', '409')
  }
})

test('getHost reaches a port, and a private sandbox asks for its token', async (t) => {
  const serve = `python3 -c "
import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(str(self.headers).encode())
h.HTTPServer(('127.0.0.1', 8000), Echo).serve_forever()"`
  for (const allowPublicTraffic of [true, false]) {
    const sandbox = await sandboxFor(t, { network: { allowPublicTraffic } })
    const host = sandbox.getHost(8000)
    const key = process.env.E2B_API_KEY
    const token = { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken, 'X-API-Key': key, Authorization: `Bearer ${key}` }
    assert.equal(host, `8000-${sandbox.sandboxId}.preview.localhost:8900`)
    assert.equal((await visit(host, token))[0], 502)
    await sandbox.commands.run(serve, { background: true })
    const [, headers] = await eventually(async () => ((reply) => reply[0] === 200 && reply)(await visit(host, token)))
    assert.ok(headers.includes('Host: localhost:8000') && !headers.includes(sandbox.trafficAccessToken) && !headers.includes(key), headers)
    assert.equal((await visit(host))[0], allowPublicTraffic ? 200 : 403)
    await sandbox.kill()
    assert.equal((await visit(host, token))[0], 404)
  }
})
