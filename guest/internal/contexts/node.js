// A Node.js that runs one cell after another in the same variables.
//
// The guest is at descriptor 3. For each cell it sends a line of JSON, and gets an empty line when
// SIGINT would stop the cell, and a line of JSON at its end. The cell's pipes lie beside its source.
'use strict'
;(() => {
  const fs = require('node:fs')
  const { Session } = require('node:inspector')
  const { Socket } = require('node:net')
  const { dirname } = require('node:path')
  const { createInterface } = require('node:readline')
  const { inspect, types } = require('node:util')
  const vm = require('node:vm')
  // By name, as a cell may replace them.
  const { parse, stringify } = JSON
  const { Buffer, Promise, console, process, setImmediate } = globalThis

  const maxErrorText = 50_000
  const guest = new Socket({ fd: 3 })
  // Only the inspector lets a cell await at the top, and declare again what an earlier one has.
  const inspector = new Session()
  inspector.connect()
  const own = {}
  Object.defineProperty(globalThis, '__cell', { value: own })
  own.import = (name) => import(name)

  /** Makes these the standard output and error. Node has no dup2, but open takes the lowest free descriptor. */
  function takeFiles(...names) {
    names.forEach((name, i) => {
      fs.closeSync(i + 1)
      fs.openSync(name, fs.constants.O_WRONLY)
    })
  }

  function setEnvironment(changes) {
    const undo = []
    for (const change of changes ?? []) {
      const [name, ...value] = change.split('=')
      undo.unshift(name in process.env ? `${name}=${process.env[name]}` : name)
      if (value.length > 0) process.env[name] = value.join('=')
      else delete process.env[name]
    }
    return undo
  }

  function compiles(source) {
    try {
      return Boolean(new vm.Script(`(async () => {${source}\n})`))
    } catch {
      return false
    }
  }

  const imports = /(?<=^[ \t]*|; *)import\s*(?:([\w$\s{},*]+?)\s*from\s*)?(['"][^'"\n]+['"])|(?<![\w$.])import(?=\s*\()/gm

  function asCall([text, names, module]) {
    if (!module) return '__cell.import'
    const [, plain, all, named] = (names ?? '').match(/^([\w$]+)?\s*,?\s*(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?/)
    const loaded = `await __cell.import(${module})`
    const bindings = [plain && `{ default: ${plain} }`, all, named && `{${named.replace(/\s+as\s+/g, ': ').replaceAll('\n', ' ')}}`]
    const declared = bindings.filter(Boolean).map((binding) => `${binding} = ${loaded}`)
    return (declared.length > 0 ? `const ${declared.join(', ')}` : `void (${loaded})`) + text.replace(/[^\n]/g, '')
  }

  /** Turns imports, which the inspector refuses, into calls. One in a string or a comment could hold any character, and stays. */
  function withoutImports(source) {
    const found = [...source.matchAll(imports)]
    const rewrite = (each) => {
      let i = 0
      return source.replace(imports, () => each(found[i++]))
    }
    const isCode = (one) => !compiles(rewrite((match) => (match === one ? '@' : '') + asCall(match)))
    const code = found.filter(isCode)
    return rewrite((match) => (code.includes(match) ? asCall(match) : match[0]))
  }

  /** Gives the value that the inspector has described. */
  function valueOf({ objectId, value, unserializableValue }) {
    if (!objectId) return unserializableValue ? (0, eval)(unserializableValue) : value
    inspector.post('Runtime.callFunctionOn', { objectId, functionDeclaration: 'function () { "use strict"; __cell.value = this }' })
    return own.value
  }

  /** Gives the value of a cell's last statement, once that has settled. */
  function evaluate(source, name) {
    return new Promise((resolve, reject) => {
      own.interrupt = () => reject(Object.assign(new Error('the cell was interrupted'), { name: 'Interrupt' }))
      const expression = `${withoutImports(source)}\n//# sourceURL=${name}`
      own.run = () =>
        inspector.post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'cell' }, (failure, { result, exceptionDetails } = {}) => {
          if (failure || exceptionDetails) reject(failure ?? valueOf(exceptionDetails.exception))
          else Promise.resolve(valueOf(result)).then(resolve, reject)
        })
      vm.runInThisContext('__cell.run()', { breakOnSigint: true, displayErrors: false })
    })
  }

  function resultOf(value) {
    const result = { main: 'true', 'text/plain': inspect(value, { depth: 4, maxStringLength: null }) }
    try {
      if (Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype) result['application/json'] = stringify(value)
    } catch {
      // It has no JSON, as when it holds itself.
    }
    return result
  }

  /** Gives a result, or else its text, or else null. */
  function within(room, whole) {
    const kept = [whole, { ...whole, 'application/json': undefined }].find((result) => Buffer.byteLength(stringify(result)) <= room) ?? null
    if (kept !== whole) fs.writeSync(2, `llm-sandbox: left out ${kept ? 'the data of ' : ''}a result: it takes more than ${room} bytes\n`)
    return kept
  }

  function errorOf(thrown) {
    const { name, message, stack } = types.isNativeError(thrown) ? thrown : { name: 'Error', message: inspect(thrown) }
    const lines = String(stack ?? `${name}: ${message}`).split('\n')
    const ours = lines.findIndex((line) => /^\s+at .*(node:inspector|\[eval\])/.test(line))
    const traceback = lines.slice(0, ours < 0 ? undefined : ours).join('\n')
    return { name: String(name).slice(0, 200), message: String(message).slice(0, maxErrorText / 5), traceback: traceback.slice(0, maxErrorText) }
  }

  async function run(order, number) {
    const report = {}
    try {
      if (order.workdir) process.chdir(order.workdir)
      const value = await evaluate(fs.readFileSync(order.file, 'utf8'), `cell-${number}`)
      if (value !== undefined) report.rich_results = [within(order.room, resultOf(value))]
    } catch (thrown) {
      Object.assign(report, { error: errorOf(thrown), exit_code: 1 })
    }
    // The callbacks that are due, and what they print, belong to this cell.
    await new Promise(setImmediate)
    inspector.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
    return report
  }

  async function serve() {
    let number = 0
    for await (const line of createInterface({ input: guest })) {
      const order = parse(line)
      takeFiles(`${dirname(order.file)}/stdout`, `${dirname(order.file)}/stderr`)
      setEnvironment(order.lasting_env)
      const undo = setEnvironment(order.env)
      guest.write('\n')
      const report = await run(order, ++number)
      setEnvironment(undo)
      takeFiles('/dev/null', '/dev/null')
      guest.write(`${stringify(report)}\n`)
    }
    process.exit()
  }

  // While they are files, Node writes to them by number, and at once.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})
  process.on('SIGINT', () => own.interrupt?.())
  process.on('uncaughtException', (thrown) => console.error('Uncaught', thrown))
  serve()
})()
