// Everything on a page that a reader would find cut, too small or printed over something else.
() => {
  const faults = [];
  const SMALLEST = 10;
  const screen = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > screen) faults.push("the page scrolls sideways");

  for (const svg of document.querySelectorAll("svg")) {
    if (!svg.checkVisibility()) continue;
    const frame = svg.getBoundingClientRect();
    const chart = svg.parentElement.ariaLabel;
    if (frame.right > screen) faults.push(`${chart} is wider than the screen`);
    const texts = [...svg.querySelectorAll("text")].filter((text) => text.textContent.trim());
    const boxes = texts.map((text) => text.getBoundingClientRect());
    texts.forEach((text, at) => {
      const box = boxes[at];
      const size = (parseFloat(getComputedStyle(text).fontSize) * frame.width) / svg.viewBox.baseVal.width;
      if (size < SMALLEST) faults.push(`${chart}: "${text.textContent}" is ${size.toFixed(1)} pixels high`);
      if (Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom) > 1.5) {
        faults.push(`${chart}: "${text.textContent}" is cut`);
      }
      boxes.slice(0, at).forEach((other, earlier) => {
        const across = Math.min(box.right, other.right) - Math.max(box.left, other.left);
        const down = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
        // A text's box is a little higher than its letters.
        if (Math.min(across, down) > size / 4) {
          faults.push(`${chart}: "${text.textContent}" lies over "${texts[earlier].textContent}"`);
        }
      });
    });
  }

  for (const element of document.querySelectorAll("main :not(svg, svg *)")) {
    if (!element.checkVisibility()) continue;
    const style = getComputedStyle(element);
    const name = `<${element.localName}> "${element.textContent.trim().slice(0, 40)}"`;
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (hasText && parseFloat(style.fontSize) < SMALLEST) faults.push(`${name} is tiny`);
    const overflows = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
    if (style.overflowX === "auto") {
      const hinted = parseFloat(getComputedStyle(element.parentElement, "::before").height) > 0;
      if (Boolean(overflows) !== hinted && element.scrollWidth !== element.clientWidth + 1) {
        faults.push(`${name} ${hinted ? "has a needless hint" : "scrolls without a hint"}`);
      }
    } else if (overflows) {
      faults.push(`${name} does not fit`);
    }
  }
  return faults;
}
