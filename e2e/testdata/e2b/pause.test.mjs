import assert from 'node:assert/strict'
import { test } from 'node:test'
import { current, e2b, eventually, notRunning, refuses, sandboxFor, visit } from './sdk.mjs'

const { Sandbox, Template } = e2b
const stateOf = async (sandbox) => (await sandbox.getInfo()).state
const brief = { timeoutMs: 1000 }

test('a pause cuts streams, keeps processes, and lasts until connect', async (t) => {
  const sandbox = await sandboxFor(t)
  const cat = await sandbox.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
  const input = current && sandbox.commands.streamInput(cat.pid)
  await (current ? input.send('before') : cat.sendStdin('before'))
  await eventually(() => cat.stdout === 'before')
  assert.equal(await sandbox.pause(), true)
  if (current) await refuses(input.close(), notRunning)
  await refuses(cat.wait(), notRunning)
  assert.equal(await sandbox.betaPause(), false)
  assert.equal(await sandbox.isRunning(), false)
  await refuses(sandbox.commands.run('true'), notRunning)
  await refuses(sandbox.files.write('a', 'b'), notRunning)
  await refuses(sandbox.setTimeout(60_000), 'SandboxError', 'paused')
  await refuses(sandbox.createSnapshot(), 'SandboxError', 'paused')
  assert.equal((await visit(sandbox.getHost(80)))[0], 503)
  assert.deepEqual((await Sandbox.list({ query: { state: ['paused'] } }).nextItems()).map((each) => each.sandboxId), [sandbox.sandboxId])

  await sandbox.connect()
  const again = await sandbox.commands.connect(cat.pid)
  await again.sendStdin('still here')
  await again.closeStdin()
  assert.equal((await again.wait()).stdout, 'still here')
  // It was not made to pause at its timeout.
  await sandbox.setTimeout(brief.timeoutMs)
  await eventually(async () => (await Sandbox.list().nextItems()).length === 0)
})

test('a sandbox pauses at its timeout, and with autoResume a call wakes it', async (t) => {
  for (const autoResume of [false, true]) {
    const sandbox = await sandboxFor(t, { ...brief, lifecycle: { onTimeout: 'pause', autoResume } })
    await eventually(async () => (await stateOf(sandbox)) === 'paused')
    assert.deepEqual((await sandbox.getInfo()).lifecycle, { onTimeout: 'pause', autoResume })
    if (!autoResume) {
      await refuses(sandbox.files.exists('/'), notRunning)
      await sandbox.connect()
    }
    assert.equal(await sandbox.files.exists('/'), true)
    await sandbox.kill()
  }
})

test('a snapshot is a template, and a fork is a copy', async (t) => {
  const source = await sandboxFor(t, { metadata: { job: '7' }, envs: { FROM: 'source' } })
  await source.files.write('note', 'kept')
  const sleeper = await source.commands.run('sleep 600', { background: true, timeoutMs: 0 })
  const named = await source.createSnapshot({ name: 'ready' })
  assert.deepEqual(named.names, ['ready'])
  await assert.rejects(sleeper.wait(), /snapshot/)
  assert.deepEqual([await Template.exists('ready'), await Template.exists('base'), await Template.aliasExists('other')], [true, true, false])

  const copies = [await sandboxFor(t, current ? 'ready' : named.snapshotId), ...(await source.fork({ count: 2 }))]
  for (const copy of copies) {
    t.after(() => copy.kill())
    assert.equal((await copy.commands.run(`kill -0 ${sleeper.pid} && echo $FROM $(cat note)`)).stdout, 'source kept\n')
    assert.notEqual(copy.trafficAccessToken, source.trafficAccessToken)
  }
  assert.deepEqual((await copies[2].getInfo()).metadata, { job: '7' })

  assert.deepEqual(await source.listSnapshots().nextItems(), [named])
  assert.deepEqual(await copies[0].listSnapshots().nextItems(), [])
  assert.deepEqual(await Sandbox.listSnapshots({ name: 'ready' }).nextItems(), [named])
  assert.equal(await Sandbox.deleteSnapshot(current ? named.snapshotId : 'ready'), true)
  assert.equal(await Sandbox.deleteSnapshot(named.snapshotId), false)
  await refuses(Sandbox.create('ready'), 'SandboxError', '404: template "ready" was not found')
  await refuses(source.createSnapshot({ name: 'Not a name' }), 'SandboxError', '400')
})
