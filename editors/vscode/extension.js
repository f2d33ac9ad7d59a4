const vscode = require("vscode");

exports.activate = (context) =>
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("attile", {
      createDebugAdapterDescriptor: (session) =>
        new vscode.DebugAdapterExecutable(session.configuration.attile ?? "attile", ["dap"], {
          cwd: session.workspaceFolder?.uri.fsPath,
        }),
    }),
  );
