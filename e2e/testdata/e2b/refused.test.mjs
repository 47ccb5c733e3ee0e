import assert from 'node:assert/strict'
import { test } from 'node:test'
import { current, e2b, refuses, sandboxFor } from './sdk.mjs'

const { Sandbox, Secret, Template, Volume } = e2b
const names = (promise, what) => assert.rejects(promise, (error) => /does not support/.test(error.message) && error.message.includes(what))

test('what is not supported is refused by name', async (t) => {
  for (const [what, options] of [
    ['mcp', { template: 'base', mcp: { github: {} } }],
    ['iam', { iam: { tokens: { a: Secret.iamToken({ audience: 'a', tokenType: 'b' }) } } }],
    ['volumeMounts', { volumeMounts: { '/data': 'volume' } }],
    ['egressProxy', { network: { egressProxy: { address: 'proxy.invalid:1080' } } }],
    ['rules', { network: { rules: { 'a.invalid': [{ transform: { headers: { a: 'b' } } }] } } }],
    ['maskRequestHost', { network: { maskRequestHost: 'a.invalid' } }],
    ['denyOut', { network: { denyOut: ['192.0.2.1'] } }],
    ['private range', { network: { allowOut: ['10.0.0.0/8'] } }],
    ['without its memory', { lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } }],
    ...(current ? [['dnsServers', { network: { dnsServers: ['192.0.2.1'] } }], ['httpsPorts', { network: { httpsPorts: [443] } }]] : []),
  ]) {
    await names(Sandbox.create(options), what)
  }
  const sandbox = await sandboxFor(t)
  await names(sandbox.pause({ keepMemory: false }), 'without its memory')
  if (current) {
    await names(sandbox.createSnapshot({ mode: 'filesystem' }), 'without its memory')
    await names(sandbox.connect({ onResume: 'reboot' }), 'without its memory')
  }
  await refuses(sandbox.getMcpToken(), 'FileNotFoundError')

  const template = Template().fromBaseImage()
  for (const call of [
    () => Template.build(template, 'a'),
    () => Template.buildInBackground(template, 'a'),
    () => Template.getBuildStatus({ templateId: 'a', buildId: 'b' }),
    () => Template.assignTags('a:b', 'c'),
    () => Template.removeTags('a', 'b'),
    () => Template.getTags('a'),
  ]) {
    await names(call(), 'template builds')
  }
  for (const call of ['create', 'connect', 'getInfo', 'destroy']) await names(Volume[call]('a'), 'volumes')
  await names(Volume.list(), 'volumes')
  await names(new Volume('id', 'name', 'token').list('/'), 'volumes')
  for (const call of ['create', 'update']) await names(Secret[call]('a', 'b'), 'secrets')
  for (const call of ['getInfo', 'exists', 'destroy']) await names(Secret[call]('a'), 'secrets')
  await names(Secret.list().nextItems(), 'secrets')
})

test('bad input names its cause, and makes nothing', async (t) => {
  await refuses(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(64) }), 'AuthenticationError', 'E2B_API_KEY')
  await refuses(Sandbox.create('other/image:1'), 'SandboxError', 'was not found')
  await refuses(Sandbox.create({ timeoutMs: 3_601_000 }), 'SandboxError', 'SANDBOX_MAX_SESSION_SECONDS')
  await refuses(Sandbox.create({ envs: { 'A=B': 'c' } }), 'SandboxError', 'envVars')
  await refuses(Sandbox.create({ metadata: { a: 1 } }), 'SandboxError', 'metadata')
  await refuses(Sandbox.create({ metadata: { a: 'b'.repeat(9000) } }), 'SandboxError', 'metadata')
  await refuses(Sandbox.list({ limit: 1000 }).nextItems(), 'SandboxError', 'limit')
  // This host gives no network. The old release always says that it wants one.
  await refuses(Sandbox.create({ network: { allowOut: ['a.invalid'], denyOut: [e2b.ALL_TRAFFIC] } }), 'SandboxError', 'SANDBOX_NETWORK')
  if (current) await refuses(Sandbox.create({ allowInternetAccess: true }), 'SandboxError', 'SANDBOX_NETWORK')
  assert.deepEqual(await Sandbox.list().nextItems(), [])

  const sandbox = await sandboxFor(t)
  assert.equal((await sandbox.getInfo()).allowInternetAccess, false)
  await sandbox.updateNetwork({ allowInternetAccess: false })
  await refuses(sandbox.updateNetwork({}), 'SandboxError', 'has no network')
})
