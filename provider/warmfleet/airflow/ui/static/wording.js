// The controller's messages name arguments and flags. On the page, they name the page's controls instead.

const REWORDINGS = [
  ["`--purge` gives up", "to give up, press its Remove button and tick “Forget”"],
  [/^`(min|max)_replicas` is wrong: Input/, "The size"],
];

export const inPageWords = (message) => REWORDINGS.reduce((text, [from, to]) => text.replace(from, to), message);
